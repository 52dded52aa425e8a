import itertools
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from mien import parallel


@pytest.mark.parametrize("count", [1, 3, 4, 7, 20])
def test_map_chunks_preserves_order(count, monkeypatch):
    monkeypatch.setattr(parallel, "get_cpu_count", lambda: 3)
    thread_ids = set()

    def double_numbers(numbers):
        thread_ids.add(threading.get_ident())
        return [2 * number for number in numbers]

    assert parallel.map_chunks(double_numbers, range(count)) == list(range(0, 2 * count, 2))
    assert (len(thread_ids) > 1) == (count > 3)
    assert not parallel.is_worker_thread()


def test_map_chunks_propagates_worker_exception(monkeypatch):
    monkeypatch.setattr(parallel, "get_cpu_count", lambda: 2)
    with pytest.raises(ZeroDivisionError):
        parallel.map_chunks(lambda numbers: [1 / number for number in numbers], [1, 0, 2, 3])
    assert not parallel.is_worker_thread()


def test_map_ordered_preserves_order_with_bounded_prefetch():
    source = itertools.count()
    results = parallel.map_ordered(lambda number: 2 * number, source, worker_count=2)
    assert list(itertools.islice(results, 5)) == [0, 2, 4, 6, 8]
    results.close()
    assert next(source) <= 12


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_blas_limits_restore_original_setting():
    with threadpool_limits(2, "blas"):
        expected = get_blas_thread_counts()
        first = parallel.limit_blas_threads()
        second = parallel.limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in get_blas_thread_counts()
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == expected


@pytest.mark.parametrize(
    ("contents", "expected_count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "1600000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_cpu_count_respects_container_quota(contents, expected_count, monkeypatch, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(parallel, "_CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    assert parallel.get_cpu_count.__wrapped__() == expected_count
