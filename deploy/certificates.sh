#!/bin/sh
# Makes a new folder with ca.crt, tls.crt and tls.key, for one cluster's scheduler, workers and clients.
# Dask admits any certificate that the authority signed, so the authority is new and its key is destroyed.
set -eu
[ $# -eq 1 ] || [ $# -eq 2 ] || { echo "usage: $0 NEW_FOLDER [DAYS]" >&2; exit 2; }
days=${2:-365}
umask 077
mkdir -- "$1"
cd -- "$1"
trap 'rm -f ca.key tls.csr tls.ext' EXIT

for name in ca tls; do
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out $name.key
done
openssl req -x509 -key ca.key -subj "/CN=dalgo authority" -days "$days" \
    -addext "keyUsage=critical,keyCertSign" -out ca.crt
openssl req -new -key tls.key -subj "/CN=dalgo" -out tls.csr
printf 'basicConstraints=critical,CA:FALSE\nextendedKeyUsage=serverAuth,clientAuth\n' > tls.ext
openssl x509 -req -in tls.csr -CA ca.crt -CAkey ca.key -set_serial 1 -days "$days" -extfile tls.ext -out tls.crt
