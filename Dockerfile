FROM python:3.11-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends build-essential
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE /source/
COPY _fastfit /source/_fastfit
COPY extender /source/extender
RUN python -m venv /opt/fastfit && /opt/fastfit/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/fastfit /opt/fastfit
ENV PATH=/opt/fastfit/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["fastfit"]
CMD ["serve"]
