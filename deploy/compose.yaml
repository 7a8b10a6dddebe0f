# A scheduler, workers and a PostgreSQL catalog on one machine. docs/clusters.md has the commands.
# No port is published, and every connection between containers uses mutual TLS.
name: voxlex

x-voxlex: &voxlex
  image: voxlex
  # As the owner of the data and the keys.
  user: ${VOXLEX_USER:?set it to the output of echo $(id -u):$(id -g)}
  volumes:
    - ${VOXLEX_DATA:?name the folder that holds the data, the study and the workspace}:/data

services:
  scheduler:
    <<: *voxlex
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: dask scheduler --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0
    volumes: []
    restart: unless-stopped
    secrets:
      - &ca { source: ca, target: /tls/ca.pem }
      - { source: scheduler-cert, target: /tls/cert.pem }
      - { source: scheduler-key, target: /tls/key.pem }

  worker:
    <<: *voxlex
    command: >-
      dask worker tls://scheduler:8786 --nthreads 4 --memory-limit 8GB
      --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    deploy: { replicas: 2 }
    restart: unless-stopped
    secrets:
      - *ca
      - { source: worker-cert, target: /tls/cert.pem }
      - { source: worker-key, target: /tls/key.pem }

  catalog:
    image: postgres:17
    # PostgreSQL takes only a key that is its own user's.
    entrypoint:
      - sh
      - -ec
      - |
        install -d /etc/catalog
        install --owner postgres --mode 600 /tls/* /etc/catalog/
        exec docker-entrypoint.sh postgres -c ssl=on -c hba_file=/etc/catalog/hba.conf \
          -c ssl_ca_file=/etc/catalog/ca.pem -c ssl_cert_file=/etc/catalog/cert.pem \
          -c ssl_key_file=/etc/catalog/key.pem
    environment:
      POSTGRES_USER: voxlex
      POSTGRES_PASSWORD: &password ${VOXLEX_PASSWORD:?choose a password for the catalog}
    healthcheck: { test: pg_isready --host 127.0.0.1, interval: 5s, retries: 20 }
    restart: unless-stopped
    volumes:
      - catalog:/var/lib/postgresql/data
      - ./hba.conf:/tls/hba.conf:ro
    secrets:
      - *ca
      - { source: catalog-cert, target: /tls/cert.pem }
      - { source: catalog-key, target: /tls/key.pem }

  # docker compose run --rm voxlex submit study.toml --cluster tls://scheduler:8786
  voxlex:
    <<: *voxlex
    profiles: [client]
    entrypoint: voxlex
    working_dir: /data
    depends_on:
      catalog: { condition: service_healthy }
    environment:
      VOXLEX_CATALOG: postgresql://voxlex@catalog/voxlex
      PGPASSWORD: *password
      PGSSLMODE: verify-ca
      PGSSLROOTCERT: /tls/ca.pem
      PGSSLCERT: /tls/cert.pem
      PGSSLKEY: /tls/key.pem
    secrets:
      - *ca
      - { source: client-cert, target: /tls/cert.pem }
      - { source: client-key, target: /tls/key.pem }

volumes:
  catalog:

# From `./make-keys keys`.
secrets:
  ca: { file: keys/ca.pem }
  scheduler-cert: { file: keys/scheduler.pem }
  scheduler-key: { file: keys/scheduler.key }
  worker-cert: { file: keys/worker.pem }
  worker-key: { file: keys/worker.key }
  catalog-cert: { file: keys/catalog.pem }
  catalog-key: { file: keys/catalog.key }
  client-cert: { file: keys/client.pem }
  client-key: { file: keys/client.key }
