# .ci/check_container.py runs this file's install, start and health check commands without a container engine.
FROM python:3.14-slim

ENV MIEN_HOME=/data MIEN_CACHE=/data/cache
RUN useradd --uid 10001 --home-dir /data mien && install -d -o mien -g mien -m 700 /data
RUN --mount=target=/source python -m pip install --no-cache-dir --only-binary :all: "/source[postgres]"

USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s --timeout=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["mien"]
CMD ["serve", "--host", "0.0.0.0", "--allow-host", "mien"]
