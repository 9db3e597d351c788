# A fleetui node. Build it from the top of the repository:
#
#   docker build -f deploy/Dockerfile -t fleetui .

FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY themes themes
COPY fleetui fleetui
RUN python -m venv /opt/fleetui && /opt/fleetui/bin/pip install --no-cache-dir ".[all]"

FROM python:3.13-slim
COPY --from=build /opt/fleetui /opt/fleetui
# For a store or a fallback that is an adapter in JavaScript (`node:PATH`).
COPY --from=node:22-slim /usr/local/bin/node /usr/local/bin/node
RUN node --version
# A pod runs it as its workers' user, whichever that is, so the folder is open to any.
RUN install -d -m 1777 /var/lib/fleetui
ENV PATH=/opt/fleetui/bin:$PATH HOME=/var/lib/fleetui
USER 1000:1000
ENTRYPOINT ["fleetui"]
CMD ["node"]
