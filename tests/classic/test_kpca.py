import numpy as np
import pytest
from sklearn.decomposition import KernelPCA

from mien import MienError
from mien.classic.kpca.kernel import KernelPca


def generate_bumps(count, seed):
    """Sample `count` points of a nonlinear manifold: a Gaussian bump at a random position in 40 values."""
    centres = np.random.default_rng(seed).uniform(5, 35, (count, 1))
    return 1 + np.exp(-(((np.arange(40) - centres) / 6) ** 2))


@pytest.fixture(scope="module")
def model():
    return KernelPca.fit(generate_bumps(80, 0), 20, neighbours=10)


def test_projection_matches_scikit_learn():
    samples, queries = np.random.default_rng(0).normal(size=(2, 50, 12)) * np.arange(1, 13)
    actual = KernelPca.fit(samples, 8, beta=0.002).project(queries)
    expected = KernelPCA(8, kernel="rbf", gamma=0.002).fit(samples).transform(queries)
    np.testing.assert_allclose(actual * np.sign((actual * expected).sum(axis=0)), expected, atol=1e-4)


def test_full_rank_pre_image_recovers_training_sample():
    samples = np.random.default_rng(0).normal(size=(30, 50))
    model = KernelPca.fit(samples, 30, neighbours=8)
    np.testing.assert_allclose(model.reconstruct(model.project(samples)), samples, atol=1e-2)


def test_pre_image_reduces_noise(model):
    clean = generate_bumps(20, 1)
    noisy = clean + np.random.default_rng(2).normal(0, 0.1, clean.shape)
    assert np.std(model.reconstruct(model.project(noisy)) - clean) < 0.5 * np.std(noisy - clean)


def test_iterated_restoration_beats_mean_and_published_method(model):
    clean = generate_bumps(20, 1)
    hidden = np.isin(np.arange(40), range(17, 24))
    incomplete = np.where(hidden, np.nan, clean)
    restored = model.restore(incomplete, hidden)
    np.testing.assert_array_equal(restored[:, ~hidden], clean[:, ~hidden])
    for baseline in (model.restore(incomplete, hidden, published=True), model.samples.mean(axis=0)):
        assert np.abs(restored - clean)[:, hidden].mean() < 0.5 * np.abs(baseline - clean)[:, hidden].mean()


def test_pre_image_of_outlier_is_bounded(model):
    pre_image = model.reconstruct(model.project(np.full((1, 40), 1e4)))
    assert pre_image.min() > model.samples.min() - 0.5
    assert pre_image.max() < model.samples.max()
    assert np.linalg.norm(model.samples - pre_image, axis=1).max() < np.linalg.norm(np.ptp(model.samples, axis=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: KernelPca.fit(np.ones((1, 4))), "at least 2 rows"),
        (lambda model: KernelPca.fit(np.ones((5, 4))), "all identical"),
        (lambda model: KernelPca.fit(np.eye(4), beta=-1), "must be positive"),
        (lambda model: model.project(np.ones((1, 3))), r"shape \(m, 40\)"),
        (lambda model: model.restore(generate_bumps(1, 0), np.ones(40, bool)), "`hidden` is true everywhere"),
    ],
)
def test_invalid_input_raises(model, call, message):
    with pytest.raises(MienError, match=message):
        call(model)


def test_svdd_denoises_outliers_and_preserves_inliers(model):
    clean = generate_bumps(20, 1)
    noisy = clean + np.random.default_rng(2).normal(0, 0.5, clean.shape)
    assert np.std(model.denoise(noisy) - clean) < 0.6 * np.std(noisy - clean)
    assert (model.denoise(model.samples) == model.samples).all(axis=1).mean() == pytest.approx(0.8, abs=0.1)
