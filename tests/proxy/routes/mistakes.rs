//! A wrong config of routes is refused, with its line.

use crate::support::{Setup, assert_has};

const GOOD: &str = "[backends.small]
backend_url = 'http://127.0.0.1:9'

[backends.large]
backend_url = 'http://127.0.0.1:9'

[[routes]]
models = ['big', 'huge-*']
to = ['large']

[[routes]]
models = ['*']
to = ['small']
escalate_to = 'large'
";

#[tokio::test]
async fn each_mistake_ends_with_status_2_and_names_its_line() {
    let url = "backend_url = 'http://127.0.0.1:9'";
    let started = "backend = 'llamaserver'\ngguf = 'config.toml'";
    for (old, new, line, cause) in [
        ("to = ['small']", "to = [\n'large',\n'smal']", 15, "did you mean `small`?"),
        ("escalate_to = 'large'", "escalate_to = 'huge'", 14, "there is no backend `huge`"),
        ("escalate_to = 'large'", "escalate_to = 'small'", 14, "names `small` twice"),
        ("escalate_to = 'large'", "escalate_share = 0.5", 14, "needs `escalate_to`"),
        ("escalate_to = 'large'", "escalate_share = 25", 14, "expected a share"),
        ("models = ['*']", "models = ['BIG', 'huge-1*']", 12, "no model can reach this route"),
        ("models = ['*']", "models = []", 12, "no model can reach this route"),
        ("to = ['small']", "to = [[]]", 13, "empty list"),
        ("to = ['small']", "to = [1]", 13, "expected the name of a backend"),
        (
            "to = ['small']\nescalate_to = 'large'",
            "to = ['large']",
            1,
            "no route uses the backend `small`",
        ),
        (url, "model = 'm'", 4, "needs `backend_url`"),
        (url, started, 1, "its own `backend_port`"),
        ("[backends.large]", "[backends.large]\napi_key_env = 'NO_SUCH_KEY'", 5, "is not set"),
        ("[backends.large]", "[backends.large]\nmax_queue = 3", 5, "needs `serialize`"),
        ("[backends.large]", "[backends.large]\nurl = ''", 5, "unknown key `url`"),
        ("[backends.large]", "[backends.'lar ge']", 4, "only ASCII letters"),
        (
            "[backends.small]",
            "budget_tokens = 9\n[backends.small]",
            1,
            "does not apply beside [[routes]]",
        ),
    ] {
        let (status, _, error) =
            Setup::new().config(&GOOD.replace(old, new)).run("proxy --port 0").await;
        assert_eq!(status, 2, "{new}: {error}");
        assert_has(&error, &format!("config.toml:{line}: "));
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn flags_that_would_do_nothing_are_refused() {
    let routed = || Setup::new().config(&GOOD.replace("'*'", "'little'"));
    for (setup, flags, cause) in [
        (routed(), "--backend-url http://127.0.0.1:9", "does not apply beside [[routes]]"),
        (routed(), "--escalate-model large", "does not apply beside [[routes]]"),
        (routed(), "--model nobody", "the models are `big`, `huge-*`, `little`"),
        (
            Setup::new(),
            "--backend-url http://127.0.0.1:9 --escalate-share 0.5",
            "needs `escalate_url`",
        ),
        (
            Setup::new().file("m", ""),
            "--backend llamaserver --gguf m --escalate-model large",
            "serves one model",
        ),
    ] {
        let (status, _, error) = setup.run(&format!("proxy --port 0 {flags}")).await;
        assert_eq!(status, 2, "{flags}: {error}");
        assert_has(&error, cause);
    }
}
