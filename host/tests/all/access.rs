//! Tokens, roles and TLS.

use crate::harness::*;

#[test]
fn each_role_may_do_only_what_it_is_for() {
    let bed = Bed::new();
    for name in ["in/a", "in2/a"] {
        bed.write(name, "word\n");
    }
    std::os::unix::fs::symlink("../in2", bed.path("in/link")).unwrap();
    let mut cluster = Cluster::start(&bed, 1);
    let create = |line: &str| cluster.wasmgrid(&format!("token create {line}")).succeeds().stdout;
    let (submit, worker, view) = (
        create("s --role submit --input in --output out"),
        create("w --role worker"),
        create("v --role view"),
    );
    cluster.wasmgrid("submit @many_tasks --id theirs -- 1").succeeds();
    cluster
        .with_token(&submit, "submit @wordcount --id own --input in/a --output out/counts")
        .succeeds();
    let refused = [
        (&submit, "submit @wordcount --input in2 --output out/x"),
        (&submit, "submit @wordcount --input in/../in2 --output out/x"),
        (&submit, "submit @wordcount --input in/link --output out/x"),
        (&submit, "submit @wordcount --input in/a --output out2"),
        (&submit, "status theirs"),
        (&submit, "logs theirs"),
        (&submit, "cancel theirs"),
        (&submit, "worker"),
        (&submit, "token create t --role admin"),
        (&submit, "gc"),
        (&worker, "submit @many_tasks -- 1"),
        (&worker, "jobs"),
        (&view, "submit @many_tasks -- 1"),
        (&view, "cancel own"),
    ];
    for (token, line) in refused {
        cluster.with_token(token, line).fails_with(&["may not"]);
    }
    let listed = |token| cluster.with_token(token, "jobs --json").json().as_array().unwrap().len();
    assert_eq!((listed(&submit), listed(&view)), (1, 2));
    assert!(
        !String::from_utf8_lossy(&bed.files("store/access")["tokens.json"]).contains(view.trim()),
        "only hashes are stored"
    );

    cluster.restart_coordinator();
    let joined = Process::start(cluster.command("worker").env("WASMGRID_TOKEN", worker.trim()));
    cluster.wait_for_workers(2);
    cluster.wasmgrid("token revoke w").succeeds();
    joined.wait().fails_with(&["wrong or revoked"]);
    cluster.wasmgrid("token create w --role view").fails_with(&["has been"]);
}

#[test]
fn nothing_but_the_health_check_is_served_without_a_bearer_token() {
    let bed = Bed::new();
    let cluster = Cluster::start(&bed, 0);
    assert!(cluster.http("GET /healthz", &[]).starts_with("HTTP/1.1 200"));
    let login = cluster.http(&format!("GET /sign-in?token={TOKEN}"), &[]);
    let cookie = login.lines().find_map(|line| line.strip_prefix("set-cookie: ")).unwrap();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict"));
    // Another site's page can make a browser send a cookie at most, and never a header.
    let cookie = format!("Cookie: {}", cookie.split(';').next().unwrap());
    assert!(cluster.http("GET /", &[&cookie]).starts_with("HTTP/1.1 200"));
    for headers in
        [&[][..], &["Authorization: Bearer wrong"], &[&cookie, "Origin: http://127.0.0.9"]]
    {
        for request in [
            "GET /metrics",
            "GET /api/jobs",
            "GET /api/link",
            "POST /api/gc",
            "POST /api/jobs/j/cancel",
            "POST /api/components",
        ] {
            assert!(
                cluster.http(request, headers).starts_with("HTTP/1.1 401"),
                "{request} with {headers:?}"
            );
        }
    }
    assert!(cluster.http("GET /jobs/j", &[]).contains("location: /sign-in"));
    assert!(
        cluster
            .http("GET /", &[&cookie, "Sec-Fetch-Site: same-site", "Sec-Fetch-Mode: no-cors"])
            .starts_with("HTTP/1.1 403")
    );
}

#[test]
fn a_coordinator_makes_a_private_token_that_local_commands_find() {
    let bed = Bed::new();
    let without_token = |line: &str| Process::start(bed.command(line).env_remove("WASMGRID_TOKEN"));
    without_token("jobs --coordinator 127.0.0.1:1").wait().fails_with(&["set WASMGRID_TOKEN"]);
    let mut coordinator = without_token("coordinator --store store --listen 127.0.0.1:0");
    coordinator.wait_to_print("http://");
    without_token(&format!("jobs --coordinator {}", coordinator.stdout())).wait().succeeds();
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&bed.path("config/token").metadata().unwrap()) & 0o077,
        0
    );
}

#[test]
fn tls_trusts_only_the_coordinator_that_the_token_belongs_to() {
    let bed = Bed::new();
    let mut cluster = Cluster::start_with(&bed, 1, "--tls");
    assert!(cluster.url.starts_with("https://"));
    assert_eq!(cluster.wasmgrid("submit @many_tasks -- 4").json(), 6);
    let view = cluster.wasmgrid("token create v --role view").succeeds().stdout;
    cluster.restart_coordinator();
    cluster.with_token(&view, "jobs").succeeds();
    cluster
        .with_token(view.split(".pin.").next().unwrap(), "jobs")
        .fails_with(&["certificate is not trusted"]);
    cluster
        .with_token("another-token-entirely", "worker")
        .fails_with(&["certificate is not trusted"]);

    let other_bed = Bed::new();
    Cluster::start_with(&other_bed, 0, "--tls")
        .with_token(&view, "jobs")
        .fails_with(&["certificate is not trusted"]);
}

#[test]
fn an_operators_certificate_is_checked_against_the_system_roots() {
    let (bed, own) =
        (Bed::new(), rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap());
    bed.write("cert.pem", own.cert.pem());
    bed.write("key.pem", own.signing_key.serialize_pem());
    let mut coordinator = bed.start(
        "coordinator --store store --listen 127.0.0.1:0 --tls-cert cert.pem --tls-key key.pem",
    );
    coordinator.wait_to_print("https://");
    let jobs = format!("jobs --coordinator {}", coordinator.stdout());
    bed.wasmgrid(&jobs).fails_with(&["certificate is not trusted"]);
    Process::start(bed.command(&jobs).env("SSL_CERT_FILE", bed.path("cert.pem"))).wait().succeeds();
}

#[test]
fn any_address_but_loopback_gets_tls() {
    // In a network of its own, so that listening on every address exposes nothing.
    let bed = Bed::new();
    let mut command = bed.program("unshare");
    Process::start(command.args([
        "-rn",
        BINARY,
        "coordinator",
        "--store",
        "store",
        "--listen",
        "0.0.0.0:0",
    ]))
    .wait_to_print("https://0.0.0.0:");
}
