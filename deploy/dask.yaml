# Dask's settings in the image. Schedulers, workers and clients speak only TLS, and each end must show a
# certificate from the cluster's own authority.
distributed:
  comm:
    default-scheme: tls
    require-encryption: true
    tls:
      ca-file: /run/secrets/dask/ca.crt
      scheduler: &identity
        cert: /run/secrets/dask/tls.crt
        key: /run/secrets/dask/tls.key
      worker: *identity
      client: *identity
  # Each process also opens a plain HTTP port, which no option closes. It is left with nothing to serve.
  scheduler:
    http: {routes: []}
  worker:
    http: {routes: []}
