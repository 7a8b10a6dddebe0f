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
