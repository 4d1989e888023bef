# The body of POST /v1/workloads/render.
name: db
namespace: team-a
workspace: dev
services:
  - name: db-0
    image: postgres:17
    ports: [5432]
    env: {ROLE: primary, POSTGRES_HOST_AUTH_METHOD: trust}
    resources: {cpu: "1", memory: 512Mi}
    binds:
      - {hostPath: data, containerPath: /var/lib/postgresql/data}
  - name: db-1
    image: postgres:17
    env: {ROLE: replica, POSTGRES_HOST_AUTH_METHOD: trust}
    resources: {cpu: "1", memory: 512Mi}
