//! Runs the binary in a scratch folder.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Answer, Backend, Step, guest, request};

/// Only turns a hang into a failure.
pub(super) const PATIENCE: Duration = Duration::from_secs(600);

/// A working directory and the flags to run in it with.
pub(crate) struct Setup {
    folder: TempDir,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    launcher: Vec<String>,
}

impl Setup {
    pub(crate) fn new() -> Self {
        let (flags, variables, launcher) = Default::default();
        Self { folder: tempfile::tempdir().unwrap(), flags, variables, launcher }
    }

    /// Has a program such as `prlimit` start the binary.
    pub(crate) fn under(self, launcher: &str) -> Self {
        Self { launcher: launcher.split_whitespace().map(String::from).collect(), ..self }
    }

    pub(crate) fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split_whitespace().map(String::from));
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub(crate) fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    pub(crate) fn config(self, toml: &str) -> Self {
        self.file("config.toml", toml).flags("--config config.toml")
    }

    /// Drops a test guest into `./plugins`.
    pub(crate) fn guest(self, name: &str) -> Self {
        self.file(&format!("plugins/{name}.wasm"), guest(name))
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let launcher = self.launcher.iter().map(String::as_str);
        let mut words = launcher.chain([env!("CARGO_BIN_EXE_forgeguard")]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words.chain(arguments.split_whitespace()))
            .args(&self.flags)
            .current_dir(&self.folder);
        command
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
            .env_remove("FORGE_BACKEND_API_KEY");
        command.env("XDG_DATA_HOME", self.path("data")).envs(self.variables.clone());
        command.env("XDG_CONFIG_HOME", self.path("config"));
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs to the end, and returns the exit code, stdout and stderr.
    pub(crate) async fn run(&self, arguments: &str) -> (i32, String, String) {
        self.run_with(arguments, &[]).await
    }

    /// The result of `tool call`, and whether it is an error.
    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> (String, bool) {
        let (code, printed, log) =
            self.run_with("tool call", &[tool, &arguments.to_string()]).await;
        let output: Value = serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{log}"));
        assert_eq!(output["is_error"], code == 1);
        (output["content"].as_str().unwrap().into(), code == 1)
    }

    /// Runs Git in the folder, and returns what it prints.
    pub(crate) fn git(&self, arguments: &str) -> String {
        let mut git = std::process::Command::new("git");
        let ended = git.args(arguments.split(' ')).current_dir(&self.folder).output().unwrap();
        assert!(ended.status.success(), "{ended:?}");
        String::from_utf8(ended.stdout).unwrap()
    }

    /// The records of a file of JSON lines.
    pub(crate) fn records(&self, path: &str) -> Vec<Value> {
        self.read(path).lines().flat_map(serde_json::from_str).collect()
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// The same as `run`, with further arguments that may hold blanks.
    pub(crate) async fn run_with(&self, arguments: &str, more: &[&str]) -> (i32, String, String) {
        let output =
            tokio::time::timeout(PATIENCE, self.command(arguments).args(more).output()).await;
        let Output { status, stdout, stderr } = output.unwrap().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (status.code().unwrap(), stdout, stderr)
    }

    pub(crate) async fn start(self) -> Proxy {
        let backend = Backend::start().await;
        let proxy = self.start_as(&format!("proxy --port 0 --backend-url {}", backend.url())).await;
        Proxy { backend, ..proxy }
    }

    /// A proxy that is not told of its `backend`.
    pub(crate) async fn start_as(self, arguments: &str) -> Proxy {
        let (backend, mut command) = (Backend::start().await, self.command(arguments));
        let log = File::create(self.path("log")).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let url =
            url.unwrap_or_else(|| panic!("{}", fs::read_to_string(self.path("log")).unwrap()));
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        Proxy { backend, url, client: client.build().unwrap(), child, setup: self }
    }
}

/// A running proxy and the backend behind it.
pub(crate) struct Proxy {
    pub(crate) backend: Backend,
    pub(crate) url: String,
    pub(crate) client: reqwest::Client,
    pub(crate) child: Child,
    pub(crate) setup: Setup,
}

impl Proxy {
    pub(crate) async fn start() -> Self {
        Setup::new().start().await
    }

    pub(crate) fn post(&self, body: impl ToString) -> reqwest::RequestBuilder {
        self.post_to("/v1/chat/completions", body)
    }

    pub(crate) fn post_to(&self, route: &str, body: impl ToString) -> reqwest::RequestBuilder {
        self.client.post(format!("{}{route}", self.url)).body(body.to_string())
    }

    pub(crate) async fn get_json(&self, route: &str) -> Value {
        let response = self.client.get(format!("{}{route}", self.url)).send().await.unwrap();
        serde_json::from_str(&response.text().await.unwrap()).unwrap()
    }

    pub(crate) async fn chat(&self, request: &Value) -> Answer {
        Answer::read(self.post(request).send().await.unwrap()).await
    }

    /// The answer when the model replies with `steps` to a request with the members of `extra`.
    pub(crate) async fn play(&self, extra: Value, steps: &[Step]) -> Answer {
        self.backend.script(steps.to_vec());
        self.chat(&request(extra)).await
    }

    /// The same, streamed and then whole. Both must come to the same calls at the same cost.
    pub(crate) async fn play_both(&self, mut extra: Value, steps: &[Step]) -> Answer {
        extra["stream"] = true.into();
        let streamed = self.play(extra.clone(), steps).await;
        let inferences = self.backend.seen().len();
        extra["stream"] = false.into();
        let whole = self.play(extra, steps).await;
        assert_eq!(
            (&streamed.calls, inferences),
            (&whole.calls, self.backend.seen().len()),
            "{whole:?}"
        );
        whole
    }

    /// The answer when the model says `text` once.
    pub(crate) async fn hears(&self, text: &str) -> Answer {
        self.play_both(json!({}), &[Step::text(text)]).await
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.setup.path("log")).unwrap()
    }
}
