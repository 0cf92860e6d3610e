//! A log that nobody reads holds up no request.

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use serde_json::json;

use crate::support::{OSLO, Setup, Step, assert_has, until, weather};

#[tokio::test]
async fn the_proxy_serves_on_while_its_log_and_its_audit_log_are_full_pipes() {
    // The harness sends stderr to `log`.
    let setup = Setup::new().flags("--audit-log audit");
    let pipes = ["log", "audit"].map(|name| {
        mkfifoat(CWD, setup.path(name), Mode::RWXU).unwrap();
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
        options.open(setup.path(name)).unwrap()
    });
    let proxy = setup.start().await;
    for mut pipe in &pipes {
        assert!(pipe.write_all(&vec![b'\n'; 2 << 20]).is_err());
    }

    for _ in 0..20 {
        assert_eq!(proxy.play(json!({}), &[Step::text(OSLO)]).await.calls, [weather("Oslo")]);
    }

    for pipe in &pipes {
        let text = std::cell::RefCell::new(Vec::new());
        until(|| {
            drop((&*pipe).read_to_end(&mut text.borrow_mut()));
            String::from_utf8_lossy(&text.borrow()).matches("tagged-json").count() == 20
        })
        .await;
        assert_has(&String::from_utf8_lossy(&text.borrow()), "repaired");
    }
}
