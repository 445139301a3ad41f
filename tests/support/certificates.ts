import { sh } from "./host.ts";

const KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";

/** Makes ca.crt in `folder`, and for each name a NAME.crt for loopback that it signed, with its NAME.key. */
export function makeCertificates(folder: string, ...names: string[]) {
  const script = `cd "$1"; shift
    openssl req -x509 ${KEY} -subj /CN=authority -keyout ca.key -out ca.crt
    for name; do
      openssl req -x509 ${KEY} -subj "/CN=$name" -keyout "$name.key" -out "$name.crt" -CA ca.crt -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE
    done`;
  return sh(script, folder, ...names);
}
