//! `session diff` and `session undo`, on a real Git repository.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Backend, Setup, Step, Terminal, assert_has, until};
use crate::tools::shell::{is_running, long_time};

const CONFIG: &str = "workspace = 'w'\nallow_write = ['w']\nallow_run = true\nshell.unmatched = 'allow'\n\
    deny = ['.env']\nplugins.grounding.enabled = false";
const UNTIDY: &str = "fn main(){ }  \r\n";

struct Project {
    setup: Setup,
    backend: Backend,
}

/// The mode and the content of each path.
type State = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn state(folder: &Path) -> State {
    let mut found = State::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let file = path.symlink_metadata().unwrap();
        let content = if file.is_dir() {
            found.extend(state(&path));
            Vec::new()
        } else if file.is_symlink() {
            path.read_link().unwrap().into_os_string().into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        found.insert(path, (file.mode(), content));
    }
    found
}

fn bash(script: &str) -> Step {
    Step::call("Bash", json!({"command": script}))
}

fn write(path: &str, content: &str) -> Step {
    Step::call("Write", json!({"file_path": path, "content": content}))
}

impl Project {
    /// It has staged, unstaged, untracked and ignored work.
    async fn new() -> Self {
        let setup = Setup::new()
            .config(CONFIG)
            .file("f.toml", "tools = ['Write', 'Edit', 'apply_patch', 'Bash', 'exec_command']")
            .file("w/.gitignore", "*.log\n.env\n")
            .file("w/src/main.rs", UNTIDY)
            .file("w/docs/old.md", "old\n")
            .file("w/run.sh", "true\n")
            .file("w/notes", "one\n");
        symlink("notes", setup.path("w/link")).unwrap();
        fs::set_permissions(setup.path("w/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
        for git in [
            "init w",
            "-C w add .",
            "-C w -c user.name=a -c user.email=a@localhost commit -m First",
        ] {
            setup.git(git);
        }
        let setup = setup.file("w/notes", "one\nstaged\n");
        setup.git("-C w add notes");
        let setup = setup
            .file("w/notes", "one\nstaged\nunstaged\n")
            .file("w/draft", b"\xff\0")
            .file("w/run.log", "ignored\n")
            .file("w/.env", "swordfish\n");
        // The first command adds the empty files that protect Git's settings.
        setup.call("Bash", json!({"command": "true"})).await;
        Self { setup, backend: Backend::start().await }
    }

    fn state(&self) -> State {
        state(&self.setup.path("w"))
    }

    fn command(&self, task: &str) -> String {
        format!("run f.toml {task} --session job --backend-url {}", self.backend.url())
    }

    /// Returns the log.
    async fn run(&self, task: &str, steps: impl IntoIterator<Item = Step>) -> String {
        self.backend.script(steps.into_iter().chain([Step::text("Over.")]));
        let (code, _, log) = self.setup.run(&self.command(task)).await;
        assert_eq!(code, 0, "{log}");
        log
    }

    async fn session(&self, command: &str) -> String {
        let (code, printed, error) = self.setup.run(&format!("session {command}")).await;
        assert_eq!(code, 0, "{error}");
        printed
    }

    async fn refusal(&self) -> String {
        let before = self.state();
        let (code, _, error) = self.setup.run("session undo job").await;
        assert_eq!((code, self.state()), (1, before), "{error}");
        error
    }

    fn edit(&self, path: &str, content: &str) {
        fs::write(self.setup.path("w").join(path), content).unwrap();
    }
}

fn work() -> [Step; 4] {
    [
        Step::call("Edit", json!({"file_path": "notes", "old_string": "one", "new_string": "two"})),
        write("new/deep/file", "made\n"),
        Step::call(
            "apply_patch",
            json!({"patch": "*** Begin Patch\n*** Delete File: run.log\n*** End Patch"}),
        ),
        bash(
            "sed -i 's/(){/() {/; s/ *\\r$//' src/*.rs && chmod -x run.sh && ln -sf run.sh link && rm -r docs",
        ),
    ]
}

#[tokio::test]
async fn a_run_is_shown_as_a_patch_and_undone_byte_for_byte() {
    let project = Project::new().await;
    let before = project.state();
    project.run("Go", work().into_iter().chain([bash("printf 'a\\rb' > $'odd \"\\n\\xff'")])).await;
    let patch = project.session("diff job").await;

    for part in [
        "--- a/notes\n+++ b/notes\n@@ -1,3 +1,3 @@\n-one\n+two\n",
        "new file mode 100644\n--- /dev/null\n+++ b/new/deep/file\n",
        "+fn main() { }\n",
        "old mode 100755\nnew mode 100644\n",
        "--- a/run.log\n+++ /dev/null\n",
    ] {
        assert_has(&patch, part);
    }
    fs::write(project.setup.path("patch"), &patch).unwrap();
    project.setup.git("-C w apply --reverse --check ../patch");
    let store = fs::read(project.setup.path("data/forgeguard/sessions.db.changes/job.db")).unwrap();
    assert!(
        !String::from_utf8_lossy(&store).contains("*.log"),
        "an unchanged file is still stored"
    );

    assert_has(&project.session("undo job").await, "restored \"notes\"\n");
    assert_eq!(project.state(), before);
    assert_eq!(project.session("diff job").await, "");
    assert_has(&project.refusal().await, "has no changes to undo");
}

#[tokio::test]
async fn a_run_that_is_killed_in_a_command_is_undone_and_later_work_is_kept() {
    for (number, signal) in [(8, Signal::KILL), (9, Signal::INT)] {
        let (project, time) = (Project::new().await, long_time(number));
        let mut expected = project.state();
        let hang = bash(&format!("rm draft; echo half > half; echo more >> notes; sleep {time}"));
        project.backend.script(work().into_iter().chain([hang]));
        let mut run =
            project.setup.command(&project.command("Go")).stderr(Stdio::null()).spawn().unwrap();
        until(|| {
            project.setup.path("w/half").exists()
                && project.setup.read("w/notes").ends_with("more\n")
        })
        .await;
        let store =
            fs::read(project.setup.path("data/forgeguard/sessions.db.changes/job.db")).unwrap();
        assert!(!String::from_utf8_lossy(&store).contains("swordfish"));
        let id = Pid::from_raw(run.id().unwrap() as i32).unwrap();
        kill_process(id, signal).unwrap();
        run.wait().await.unwrap();
        until(|| !is_running(&time)).await;

        // The user's files must be younger than the run's death, by the clock that stamps them.
        let death = project.setup.path("data/forgeguard/sessions.db.changes/job.died");
        until(|| {
            project.edit("mine", "mine");
            let mine = project.setup.path("w/mine").metadata().unwrap().modified().unwrap();
            death
                .metadata()
                .map_or(true, |death| death.len() > 0 && death.modified().unwrap() < mine)
        })
        .await;
        let mine = project.setup.path("w/mine");
        expected.insert(mine.clone(), project.state()[&mine].clone());

        let patch = project.session("diff job").await;
        assert!(
            patch.contains("+half") && !patch.contains("mine") && !patch.contains(".env"),
            "{patch}"
        );
        project.session("undo job").await;
        assert_eq!(project.state(), expected);
    }
}

#[tokio::test]
async fn what_the_user_has_changed_since_is_never_overwritten() {
    let project = Project::new().await;
    project.run("Go", work()).await;
    project.edit("notes", "mine");
    project.edit("run.log", "mine");
    project.edit("new/mine", "mine");
    fs::rename(project.setup.path("w/src"), project.setup.path("w/lib")).unwrap();
    symlink("lib", project.setup.path("w/src")).unwrap();

    let refusal = project.refusal().await;
    for line in [
        "\"notes\": it has changed since",
        "\"run.log\": it has changed",
        "\"src/main.rs\": its folder is gone",
    ] {
        assert_has(&refusal, line);
    }
    let report = project.session("undo job --partial").await;
    assert_has(&report, "left     \"notes\"");
    assert_has(&report, "left     \"new\": it holds files that are yours");
    let read = |path| project.setup.read(&format!("w/{path}"));
    assert_eq!(
        ["notes", "run.log", "new/mine", "docs/old.md", "lib/main.rs"].map(read),
        ["mine", "mine", "mine", "old\n", "fn main() { }\n"]
    );
    assert!(!project.setup.path("w/new/deep").exists());
    assert_eq!(
        project.setup.read("data/forgeguard/sessions.db.changes/job.undone/1/new/deep/file"),
        "made\n"
    );
    assert_has(&project.session("diff job").await, "-one\n");
}

#[tokio::test]
async fn what_the_user_changes_while_the_model_thinks_is_not_the_runs() {
    let project = Project::new().await;
    let folder = project.setup.path("w");
    let mut steps =
        [bash("echo 1 | tee -a notes a b"), bash("echo 2 >> notes; mv b c"), Step::text("Over.")]
            .into_iter()
            .enumerate();
    project.backend.model(move |_| {
        let (number, step) = steps.next().unwrap();
        if number == 1 {
            ["notes", "draft", "b"]
                .iter()
                .for_each(|path| fs::write(folder.join(path), "mine\n").unwrap());
        }
        step
    });
    assert_eq!(project.setup.run(&project.command("Go")).await.0, 0);

    assert!(!project.session("diff job").await.contains("draft"));
    assert_has(&project.refusal().await, "\"notes\": it may hold work that is not the task's");
    project.session("undo job --partial").await;
    assert_eq!(
        ["w/notes", "w/draft", "w/c"].map(|path| project.setup.read(path)),
        ["mine\n2\n", "mine\n", "mine\n"]
    );
    assert!(!project.setup.path("w/a").exists());
}

#[tokio::test]
async fn a_command_that_goes_on_between_calls_is_the_runs() {
    let project = Project::new().await;
    let (before, folder) = (project.state(), project.setup.path("w"));
    let script =
        "until test -e .git/go; do sleep 0.01; done; echo late > notes; touch .git/went; cat";
    let mut steps = vec![Step::call("exec_command", json!({"cmd": script, "yield_time_ms": 250}))];
    project.backend.model(move |_| {
        steps.pop().unwrap_or_else(|| {
            fs::write(folder.join(".git/go"), "").unwrap();
            for _ in (0..6000).take_while(|_| fs::remove_file(folder.join(".git/went")).is_err()) {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            fs::remove_file(folder.join(".git/go")).unwrap();
            Step::text("Over.")
        })
    });
    assert_eq!(project.setup.run(&project.command("Go")).await.0, 0);
    assert_eq!(project.setup.read("w/notes"), "late\n");
    project.session("undo job").await;
    assert_eq!(project.state(), before);
}

#[tokio::test]
async fn tasks_are_undone_one_at_a_time_even_where_files_and_folders_swap() {
    let project = Project::new().await;
    let first = project.state();
    project.run("One", [bash("rm -r docs notes; echo x > docs; mkdir -p notes/a; echo y > notes/a/b; chmod 700 src")]).await;
    let second = project.state();
    project.run("Two", [bash("mv src lib; ln -s lib src; touch CACHEDIR.TAG lib/x notes/CACHEDIR.TAG; rm -r notes/a")]).await;
    project.run("Three", [bash("ls")]).await;
    for state in [second, first] {
        project.session("undo job").await;
        assert_eq!(project.state(), state);
    }
    project.session("delete job").await;
    assert_eq!(
        fs::read_dir(project.setup.path("data/forgeguard/sessions.db.changes")).unwrap().count(),
        0
    );
}

#[tokio::test]
async fn commits_and_caches_are_left_alone() {
    let mut project = Project::new().await;
    project.setup = project.setup.file("w/target/CACHEDIR.TAG", "").file("w/node_modules/a", "");
    let script = "rm target/CACHEDIR.TAG; echo x | tee target/out node_modules/a > new; git add new; \
        git -c user.name=a -c user.email=a@localhost commit -m Second";
    project.run("Go", [bash(script)]).await;
    let git = state(&project.setup.path("w/.git"));
    assert_eq!(project.session("undo job").await, "removed  \"new\"\n");
    assert_eq!(state(&project.setup.path("w/.git")), git);
}

#[tokio::test]
async fn a_file_past_the_limit_is_named_before_the_run_and_never_lost_by_undo() {
    let project = Project::new().await;
    for (name, bytes) in [("fits", 16 << 20), ("large", (16 << 20) + 1)] {
        fs::File::create(project.setup.path("w").join(name)).unwrap().set_len(bytes).unwrap();
    }
    let log = project.run("Go", [bash("rm fits; mv large moved")]).await;
    assert_has(log.split("request 1").next().unwrap(), "1 of the files, such as");
    assert_has(&project.refusal().await, "\"large\": it was too large");
    project.session("undo job --partial").await;
    let size = |name| project.setup.path("w").join(name).metadata().unwrap().len();
    assert_eq!(["fits", "moved"].map(size), [16 << 20, (16 << 20) + 1]);
}

#[tokio::test]
async fn changes_of_the_first_version_are_shown_and_undone() {
    let setup = Setup::new().file("w/notes", "new\n").flags("--sessions s.db");
    fs::set_permissions(setup.path("w/notes"), fs::Permissions::from_mode(0o644)).unwrap();
    fs::create_dir(setup.path("s.db.changes")).unwrap();
    let root = setup.path("w").canonicalize().unwrap();
    let changes =
        include_str!("../fixtures/changes-v1.sql").replace("ROOT", root.to_str().unwrap());
    for (path, script) in
        [("s.db", include_str!("../fixtures/sessions-v1.sql")), ("s.db.changes/old.db", &changes)]
    {
        rusqlite::Connection::open(setup.path(path)).unwrap().execute_batch(script).unwrap();
    }
    assert_has(&setup.run("session diff old").await.1, "-old\n+new\n");
    assert_has(&setup.run("session undo old --partial").await.1, "\"large\": it was too large");
    assert_eq!(setup.read("w/notes"), "old\n");
    assert!(setup.path("w/folder").is_dir());
}

#[tokio::test]
async fn a_file_that_was_moved_in_from_where_no_copy_is_kept_is_not_removed() {
    let mut project = Project::new().await;
    project.setup = project.setup.file("w/node_modules/patched", "mine");
    fs::File::create(project.setup.path("w/large")).unwrap().set_len(17 << 20).unwrap();
    project
        .run("Go", [bash("mv node_modules/patched vendored; mv large notes; mv draft renamed")])
        .await;
    let refusal = project.refusal().await;
    assert!(!refusal.contains("renamed"), "{refusal}");
    project.session("undo job --partial").await;
    assert_eq!(project.setup.path("w/notes").metadata().unwrap().len(), 17 << 20);
    let tells_birthdays = project.setup.path("w").metadata().unwrap().created().is_ok();
    assert_eq!(project.setup.path("w/vendored").exists(), tells_birthdays);
}

#[tokio::test]
async fn what_the_user_changes_before_they_approve_is_not_the_runs() {
    let project = Project::new().await;
    project.backend.script([write("made", "x"), Step::text("Over.")]);
    let mut terminal =
        Terminal::start(project.setup.command(&project.command("Go --approval ask")));
    terminal.shows("Allow this?").await;
    let store = rusqlite::Connection::open(
        project.setup.path("data/forgeguard/sessions.db.changes/job.db"),
    )
    .unwrap();
    until(|| {
        store.query_row("SELECT acting_since_ms IS NULL FROM tasks", [], |row| row.get(0))
            == Ok(true)
    })
    .await;
    project.edit("notes", "mine");
    terminal.enter("y").await;
    terminal.shows("Over.").await;
    terminal.ends().await;
    assert_eq!(project.session("undo job").await, "removed  \"made\"\n");
}

#[tokio::test]
async fn a_read_only_folder_is_undone_and_stays_read_only() {
    let project = Project::new().await;
    let close = |mode| {
        fs::set_permissions(project.setup.path("w/docs"), fs::Permissions::from_mode(mode)).unwrap()
    };
    close(0o555);
    let before = project.state();
    project
        .run("Go", [bash("echo more >> docs/old.md; mkdir cache; touch cache/a; chmod 555 cache")])
        .await;
    project.session("undo job").await;
    assert_eq!(project.state(), before);
    close(0o755);
}

#[tokio::test]
async fn grants_past_the_limits_are_named_before_the_run_and_undo_says_what_it_lacks() {
    let project = Project::new().await;
    let create = |name: String| fs::File::create(project.setup.path("w").join(name)).unwrap();
    (0..32).for_each(|number| create(format!("large-{number}")).set_len(16 << 20).unwrap());
    assert_has(&project.run("Look", []).await, "1 of the files, such as");

    (0..200_000).for_each(|number| drop(create(format!("{number}"))));
    let log = project.run("Go", [write("made", "x")]).await;
    assert_has(log.split("request 1").next().unwrap(), "more than 200000 files");
    assert_has(
        &project.setup.run("session undo job").await.2,
        "not all of the last task's were kept",
    );
    assert_eq!(project.setup.read("w/made"), "x");
}
