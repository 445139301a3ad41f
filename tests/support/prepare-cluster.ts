import { installFromConda } from "./conda.ts";
import { buildNewestEtcd } from "./newest-etcd.ts";

export function prepare() {
  buildNewestEtcd();
  installFromConda("etcd", "etcd");
  installFromConda("kube-apiserver", "kubernetes-server");
  installFromConda("kubectl", "kubernetes-client");
  installFromConda("docker-compose", "docker-compose");
}
