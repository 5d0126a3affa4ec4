//! The web pages in headless Chromium, driven over WebDriver. Screenshots go to `target/tmp/pages`.

use crate::harness::*;
use reqwest::Method;
use serde_json::{Value, json};

struct Browser {
    driver: Process,
    session: String,
    runtime: tokio::runtime::Runtime,
    http: reqwest::Client,
}

impl Browser {
    fn start(bed: &Bed) -> Self {
        wasmgrid::access::crypto();
        let mut driver = Process::start(bed.program("chromedriver").arg("--port=0"));
        driver.wait_to_print("started successfully on port ");
        let port = driver
            .stdout()
            .rsplit("on port ")
            .next()
            .unwrap()
            .trim()
            .trim_end_matches('.')
            .to_string();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut browser =
            Self { driver, session: format!("http://127.0.0.1:{port}/session"), runtime, http };

        let profile = format!("--user-data-dir={}", bed.path("profile").display());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--window-size=1400,1000",
            &profile,
        ];
        args.extend([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
        ]);
        // SAFETY: `geteuid` has no preconditions.
        args.extend((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
        let session = browser.call(Method::POST, "", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } }));
        browser.session +=
            &format!("/{}", session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}")));
        browser
    }

    fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let request = self.http.request(method, format!("{}{path}", self.session)).json(&body);
        self.runtime
            .block_on(async { request.send().await?.json::<Value>().await })
            .map_or(Value::Null, |mut reply| reply["value"].take())
    }

    fn open(&self, url: &str) {
        self.call(Method::POST, "/url", json!({ "url": url }));
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.call(
            Method::POST,
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    /// The text of an element, or nothing if the page has none or is reloading.
    fn text(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?})?.innerText"))
            .as_str()
            .unwrap_or_default()
            .into()
    }

    /// Types into an element, or clicks it.
    fn act(&self, selector: &str, action: &str, text: &str) {
        wait_until(selector, || {
            let element = self.call(
                Method::POST,
                "/element",
                json!({ "using": "css selector", "value": selector }),
            );
            let id = element["element-6066-11e4-a52e-4f735466cecf"].as_str();
            id.is_some_and(|id| {
                self.call(Method::POST, &format!("/element/{id}/{action}"), json!({ "text": text }))
                    .is_null()
            })
        });
    }

    /// Saves the page in both colour schemes, which must differ.
    fn photograph(&self, name: &str) {
        let backgrounds = ["dark", "light"].map(|scheme| {
            let features =
                json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
            self.call(
                Method::POST,
                "/goog/cdp/execute",
                json!({ "cmd": "Emulation.setEmulatedMedia", "params": features }),
            );
            let picture = wait_for("a screenshot", || {
                self.call(Method::GET, "/screenshot", json!({})).as_str().map(String::from)
            });
            let directory = concat!(env!("CARGO_TARGET_TMPDIR"), "/pages");
            std::fs::create_dir_all(directory).unwrap();
            let picture =
                base64::Engine::decode(&base64::prelude::BASE64_STANDARD, picture).unwrap();
            std::fs::write(format!("{directory}/{name}-{scheme}.png"), picture).unwrap();
            wait_for("the page", || {
                self.evaluate("getComputedStyle(document.body).backgroundColor")
                    .as_str()
                    .map(String::from)
            })
        });
        assert_ne!(backgrounds[0], backgrounds[1]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.call(Method::DELETE, "", json!({}));
        self.driver.signal_children(libc::SIGKILL);
    }
}

#[test]
fn a_visitor_signs_in_watches_a_job_and_opens_a_failed_one() {
    let bed = Bed::new();
    let (mut cluster, browser, name) =
        (Cluster::start(&bed, 2), Browser::start(&bed), "<img\u{a0}src=x>&amp;");
    std::fs::copy(job("test_faults"), bed.path(&format!("{name}.wasm"))).unwrap();
    Process::start(cluster.command("submit --id broken").args([
        &format!("{name}.wasm"),
        "--",
        "panic_late",
    ]))
    .wait()
    .fails_with(&["boom"]);

    browser.open(&cluster.url);
    browser.act("#token", "value", "wrong\n");
    wait_until("the refusal", || browser.text("main").contains("That token is wrong"));
    browser.photograph("sign-in");
    browser.act("#token", "value", &format!("{TOKEN}\n"));
    wait_until("the overview", || browser.text("main").contains(name));

    let running = cluster.spawn("submit @test_faults --id live --output out -- stages 500 0");
    browser.act("a[href='/jobs/live']", "click", "");
    let tasks = || browser.text("#tasks").parse::<u32>().ok();
    let first = wait_for("the job's page", tasks);
    wait_until("the page to show progress by itself", || {
        tasks() > Some(first) && browser.text("#state") == "running"
    });
    browser.photograph("running");
    wait_until("the page to show the end", || browser.text("#state") == "succeeded");
    assert!(browser.text("main").contains("mapped\t120000"));
    running.wait().succeeds();

    cluster.wasmgrid("submit @test_faults --id hot -- hot_key").succeeds();
    cluster.wasmgrid("submit @many_tasks --id many -- 100000").succeeds();
    cluster.restart_coordinator();
    cluster.wait_for_workers(2);
    browser.open(&cluster.url);
    wait_until("the history", || browser.text("main").contains("broken"));
    browser.photograph("overview");
    browser.act("a[href='/jobs/broken']", "click", "");
    wait_until("the failure", || browser.text("#failure").contains("cannot handle <b>boom</b>"));
    assert!(
        browser.text("h1").starts_with(name)
            && browser.text("#log").contains("about to fail on <b>boom</b>")
    );
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);
    browser.photograph("failed");

    browser.open(&format!("{}/jobs/hot", cluster.url));
    let slowest = format!(
        "task 2.{} of sum at host/tests/guests/src/bin/test_faults.rs:",
        cluster.status("hot")["stages"][1]["slowest"]["index"]
    );
    assert!(browser.text("#slowest").contains(&slowest), "{}", browser.text("main"));
    browser.photograph("hot-key");

    browser.open(&format!("{}/jobs/many", cluster.url));
    assert_eq!(browser.text("#tasks"), "100001");
    assert!(browser.evaluate("document.querySelectorAll('rect').length").as_u64() < Some(10_000));
    browser.photograph("many-tasks");

    let mut local = bed.start("run @many_tasks --ui -- 7");
    local.wait_to_print("until Ctrl-C");
    browser
        .open(local.stderr().lines().find_map(|line| line.strip_prefix("watch it at ")).unwrap());
    wait_until("the page of `run`", || browser.text("main").contains("succeeded"));
    local.signal(libc::SIGINT);
    local.wait().succeeds();
}
