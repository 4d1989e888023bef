FROM python:3.11-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends build-essential
COPY constraints.txt pyproject.toml setup.py MANIFEST.in README.md LICENSE /source/
COPY _fastfit /source/_fastfit
COPY extender /source/extender
ENV PIP_CONSTRAINT=/source/constraints.txt PIP_BUILD_CONSTRAINT=/source/constraints.txt
RUN python -m venv /opt/fastfit && /opt/fastfit/bin/pip install --no-cache-dir "/source[dra]"

FROM python:3.11-slim
COPY --from=build /opt/fastfit /opt/fastfit
ENV PATH=/opt/fastfit/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["fastfit"]
CMD ["serve"]
