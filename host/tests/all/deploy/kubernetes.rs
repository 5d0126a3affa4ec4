//! The Helm chart, on a real API server. No pod is started: its containers run as local processes.

use super::{DEPLOY, command};
use crate::harness::*;
use base64::prelude::*;
use serde_json::Value;
use std::collections::BTreeMap;

struct Api<'a> {
    bed: &'a Bed,
    _servers: [Process; 2],
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

impl<'a> Api<'a> {
    fn start(bed: &'a Bed) -> Self {
        let start = |line: &str| Process::start(&mut command(bed, line));
        start("openssl genrsa -out accounts.key 2048").wait().succeeds();
        let write = |name, text| std::fs::write(bed.path(name), text).unwrap();
        write("users.csv", "secret,tester,1,system:masters\n");
        write(
"kubeconfig",
            "{apiVersion: v1, kind: Config, current-context: t, users: [{name: t, user: {token: secret}}],
            clusters: [{name: t, cluster: {server: 'https://127.0.0.1:6443', certificate-authority: certs/apiserver.crt}}],
            contexts: [{name: t, context: {cluster: t, user: t}}]}",
        );
        let server = "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 \
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs \
            --token-auth-file=users.csv --authorization-mode=RBAC --service-cluster-ip-range=127.77.0.0/24 \
            --service-account-issuer=tests --service-account-key-file=accounts.key \
            --service-account-signing-key-file=accounts.key";
        let api = Self { bed, _servers: [start("etcd --data-dir etcd"), start(server)] };
        wait_until("the API server", || api.run("kubectl get namespace default").code == Some(0));
        api
    }

    fn run(&self, line: &str) -> Outcome {
        Process::start(
            command(self.bed, line).env("KUBECONFIG", "kubeconfig").env("HOME", self.bed.path("")),
        )
        .wait()
    }

    fn get(&self, object: &str) -> Value {
        self.run(&format!("kubectl get {object} --output json")).json()
    }

    fn secret(&self, name: &str) -> BTreeMap<String, String> {
        let data = self.get(&format!("secret/{name}"))["data"].as_object().unwrap().clone();
        let decode =
            |value| String::from_utf8(BASE64_STANDARD.decode(text(&value)).unwrap()).unwrap();
        data.into_iter().map(|(key, value)| (key, decode(value))).collect()
    }

    /// What a kubelet would start for a container, with nothing else in its environment.
    fn start_container(&self, container: &Value, pod: &str) -> Process {
        let mut env = BTreeMap::new();
        env.extend(
            items(&container["envFrom"])
                .flat_map(|from| self.secret(&text(&from["secretRef"]["name"]))),
        );
        for variable in items(&container["env"]) {
            let (secret, field) =
                (&variable["valueFrom"]["secretKeyRef"], &variable["valueFrom"]["fieldRef"]);
            let value = match secret["name"].as_str() {
                Some(name) => self.secret(name)[&text(&secret["key"])].clone(),
                None if field["fieldPath"] == "metadata.name" => pod.into(),
                None => text(&variable["value"]),
            };
            env.insert(text(&variable["name"]), value);
        }
        let scratch = text(&container["volumeMounts"][0]["mountPath"]);
        let cache = env.get_mut("WASMGRID_CACHE_DIR").unwrap();
        *cache = self.bed.path(pod).display().to_string() + cache.strip_prefix(&scratch).unwrap();
        let expand = |word| {
            env.iter()
                .fold(text(word), |word, (name, value)| word.replace(&format!("$({name})"), value))
        };
        assert_eq!(container["command"], serde_json::json!(["wasmgrid"]));
        Process::start(
            self.bed
                .program(BINARY)
                .env_clear()
                .args(items(&container["args"]).map(expand))
                .envs(&env),
        )
    }
}

/// As a kubelet does, it trusts any certificate.
fn passes(container: &Value, probe: &str) -> bool {
    let get = &container[probe]["httpGet"];
    let port = items(&container["ports"]).find(|port| port["name"] == get["port"]).unwrap();
    let url = format!(
        "{}://127.0.0.1:{}{}",
        text(&get["scheme"]),
        port["containerPort"],
        text(&get["path"])
    );
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .build()
        .unwrap();
    let response =
        tokio::runtime::Runtime::new().unwrap().block_on(async { client.get(url).send().await });
    response.is_ok_and(|response| response.status() == 200)
}

#[test]
fn kubernetes_accepts_the_chart_and_its_containers_make_a_grid() {
    isolated(&["grid-coordinator"], false, || {
        let (bed, prose) = (Bed::on_minio(), prose(6, 50_000));
        let api = Api::start(&bed);
        let helm = |options: &str| {
            api.run(&format!("helm upgrade --install grid {DEPLOY}/helm/wasmgrid {options}"))
        };
        assert!(helm("").stderr.contains("set `store`"));
        assert!(helm("--set store=/tmp/grid").stderr.contains("must be in /data"));
        api.run("kubectl label namespace default pod-security.kubernetes.io/warn=restricted")
            .succeeds();
        api.run(&format!("kubectl create secret generic keys --from-literal=AWS_ACCESS_KEY_ID={KEY} --from-literal=AWS_SECRET_ACCESS_KEY={SECRET}")).succeeds();

        let all = "--set store=/data/grid,sharedVolumeClaim=claim,coordinator.tlsSecret=tls,worker.tokenSecret=w,worker.autoscaling.enabled=true";
        let warnings = helm(all).succeeds().stderr;
        assert!(!warnings.contains("PodSecurity"), "{warnings}");
        let scaler = api.get("horizontalpodautoscaler/grid-worker");
        let token = api.secret("grid-token")["token"].clone();
        helm(&format!(
            "--reset-values --set store={},credentialsSecret=keys,env.AWS_ENDPOINT_URL={},env.AWS_EC2_METADATA_DISABLED=true",
            bed.url("store"),
            bed.endpoint
        ))
        .succeeds();
        assert_eq!(api.secret("grid-token")["token"], token);

        let [coordinator, worker] = ["coordinator", "worker"]
            .map(|name| api.get(&format!("deployment/grid-{name}"))["spec"].take());
        let (service, container) = (
            api.get("service/grid-coordinator"),
            &coordinator["template"]["spec"]["containers"][0],
        );
        assert_eq!(service["spec"]["selector"], coordinator["template"]["metadata"]["labels"]);
        assert_eq!(service["spec"]["ports"][0]["targetPort"], container["ports"][0]["name"]);

        api.run("kubectl scale deployment grid-worker --replicas 10").succeeds();

        // Pods start in any order.
        let start_worker = |index| {
            api.start_container(
                &worker["template"]["spec"]["containers"][0],
                &format!("pod-{index}"),
            )
        };
        let workers = Vec::from_iter((0..worker["replicas"].as_u64().unwrap()).map(start_worker));
        assert!(!passes(container, "startupProbe"));
        let _coordinator = api.start_container(container, "coordinator");
        wait_until("the startup probe", || passes(container, "startupProbe"));
        assert!(passes(container, "readinessProbe") && passes(container, "livenessProbe"));

        let url = format!("https://grid-coordinator:{}", service["spec"]["ports"][0]["port"]);
        let wasmgrid = |line| {
            Process::start(
                bed.command(line).env("WASMGRID_COORDINATOR", &url).env("WASMGRID_TOKEN", &token),
            )
            .wait()
        };
        wait_until("both workers", || {
            ["pod-0", "pod-1"].iter().all(|pod| wasmgrid("workers").stdout.contains(pod))
        });
        bed.write("in", &prose);
        wasmgrid("submit @wordcount --input %in --output %out").succeeds();
        assert_eq!(bed.sorted_output("out"), word_counts(&prose));
        for worker in workers {
            worker.signal(libc::SIGTERM);
            worker.wait().succeeds();
        }

        let metric = text(&scaler["spec"]["metrics"][0]["external"]["metric"]["name"]);
        let metrics = Cluster::start(&Bed::new(), 0)
            .http("GET /metrics", &[&format!("Authorization: Bearer {TOKEN}")]);
        assert!(metrics.contains(&format!("\n{metric} 0")), "{metrics}");
    });
}
