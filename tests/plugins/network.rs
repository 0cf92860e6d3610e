//! Tools and HTTP, against servers on loopback. The rules on addresses are tested where they stand.

use http::Response;
use serde_json::json;

use crate::support::{Backend, Bench, Setup, Step, assert_has};

fn redirect(to: &str) -> Step {
    Step::Raw(Response::builder().status(302).header("location", to).body(String::new()).unwrap())
}

async fn granted(site: &Backend) -> Bench {
    Bench::with(
        Setup::new().guest("escapist"),
        &format!("plugins_dir = 'plugins'\nallow_net = ['{}']", site.url()),
    )
    .await
}

#[tokio::test]
async fn a_tool_reaches_its_origin_and_no_other_port_by_any_means() {
    let (site, other) = (Backend::start().await, Backend::start().await);
    let bench = granted(&site).await;
    let attempt =
        async |deed: &str, a: String| bench.call("try", json!({"deed": deed, "a": a})).await;

    site.script([Step::raw(200, "eno"), redirect(&other.url()), redirect(&other.url())]);
    assert_eq!(attempt("get", site.address.to_string()).await.content, "200 one");
    assert_eq!(attempt("get", site.address.to_string()).await.content, "302 ");
    let redirected = bench.call("web.run", json!({"url": site.url()})).await;
    for denied in [redirected, attempt("get", other.address.to_string()).await] {
        assert_eq!(denied.error_class(), Some("denied"));
        assert_has(
            &denied.content,
            &format!(
                "may not reach {0}. To allow it, the user must pass --allow-net \"{0}\"",
                other.url()
            ),
        );
    }
    assert!(attempt("get", format!("{}@{}", site.address, other.address)).await.is_error);
    assert!(attempt("connect", site.address.to_string()).await.is_error);
    assert_eq!((site.seen().len(), other.seen().len()), (3, 0));
}

#[tokio::test]
async fn a_wildcard_never_reaches_loopback() {
    let site = Backend::start().await;
    let bench =
        Bench::with(Setup::new(), &format!("allow_net = ['http://*:{}']", site.address.port()))
            .await;
    let output = bench.call("web.run", json!({"url": site.url()})).await;
    assert_has(&output.content, "whose address is not public");
    assert!(site.seen().is_empty());
}

#[tokio::test]
async fn web_run_follows_redirects_within_the_grant_and_classes_its_errors() {
    let site = Backend::start().await;
    let bench = granted(&site).await;
    site.script([redirect("../b?q=a b"), Step::raw(200, "page")]);
    let output = bench
        .call(
            "web_run",
            json!({"commands": {"open": [{"ref_id": format!("{}/x/a#top", site.url())}]}}),
        )
        .await;
    assert_eq!((&*output.content, &*site.seen()[1].target), ("page", "/b?q=a%20b"));

    for (steps, class, cause) in [
        (vec![Step::raw(404, "")], "not-found", "status 404"),
        (vec![Step::raw(503, "")], "unavailable", "status 503"),
        (vec![Step::raw(200, &"x".repeat(600_000))], "failed", "larger than 512 KiB"),
        (vec![redirect("/"); 6], "failed", "more than 5 times"),
        (vec![redirect("file:///a")], "failed", "must be http or https"),
    ] {
        site.script(steps);
        let output = bench.call("web.run", json!({"url": site.url()})).await;
        assert_eq!(output.error_class(), Some(class), "{output:?}");
        assert_has(&output.content, cause);
    }
}

#[tokio::test]
async fn a_secret_goes_to_its_origin_and_never_to_the_guest() {
    let (site, other) = (Backend::start().await, Backend::start().await);
    let config = format!(
        "allow_net = ['{0}', '{1}']\n[secrets.SITE_KEY]\nplugin = 'escapist'\norigin = '{0}'",
        site.url(),
        other.url()
    );
    let setup = Setup::new().guest("escapist").config(&config).env("SITE_KEY", "hunter2hunter2\n");
    site.script([Step::raw(200, "hunter2hunter2"), Step::raw(200, "")]);
    other.script([Step::raw(200, "")]);

    let (echo, _) = setup.call("try", json!({"deed": "get", "a": site.address})).await;
    setup.call("web.run", json!({"url": site.url()})).await;
    setup.call("try", json!({"deed": "get", "a": other.address})).await;

    assert_eq!(echo, "200 **************");
    let sent = [site.seen(), other.seen()].concat();
    let sent: Vec<_> = sent
        .iter()
        .map(|seen| seen.headers.get("authorization").map(|value| value.to_str().unwrap()))
        .collect();
    assert_eq!(sent, [Some("Bearer hunter2hunter2"), None, None]);
}

#[tokio::test]
async fn a_secret_that_cannot_work_stops_the_start() {
    for (table, cause) in [
        ("[secrets.ABSENT_KEY]", "is not set in the environment"),
        ("[secrets.SHORT]", "is shorter than 8 bytes"),
        ("[secrets.KEY]\nplugin = 'web'", "needs both `plugin` and `origin`"),
        ("[secrets.KEY]\nplugin = 'web'\norigin = '*.example.com'", "not to a wildcard"),
        ("[secrets.KEY]\nplugin = 'webb'\norigin = 'example.com'", "did you mean `web`?"),
    ] {
        let (code, _, error) = Setup::new()
            .config(table)
            .env("SHORT", "abc")
            .env("KEY", "long enough")
            .run("tool list")
            .await;
        assert_eq!(code, 2, "{table}");
        assert_has(&error, cause);
    }
}
