# Each container has its own role's certificate and key at the same paths.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: /tls/ca.pem
      scheduler: &own
        cert: /tls/cert.pem
        key: /tls/key.pem
      worker: *own
      client: *own
  scheduler:
    http:
      routes: []
  worker:
    http:
      routes: []
    # The rest is what voxlex sets for the workers that it starts itself (clusters/local.py).
    memory:
      pause: false
    profile:
      enabled: false
  nanny:
    pre-spawn-environ:
      MALLOC_TRIM_THRESHOLD_: null
