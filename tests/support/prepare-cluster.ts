import { installFromConda } from "./conda.ts";

export function prepare() {
  installFromConda("etcd", "etcd");
  installFromConda("kube-apiserver", "kubernetes-server");
  installFromConda("kubectl", "kubernetes-client");
  installFromConda("docker-compose", "docker-compose");
}
