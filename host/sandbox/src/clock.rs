//! A call's time, which stands still while it waits for a person or for another tool.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

#[derive(Clone, Default)]
pub(crate) struct Clock {
    is_stopped: watch::Sender<bool>,
}

impl Clock {
    pub(crate) async fn stopped_for<T>(&self, wait: impl Future<Output = T>) -> T {
        self.is_stopped.send_replace(true);
        let result = wait.await;
        self.is_stopped.send_replace(false);
        result
    }

    pub(crate) async fn run_out(&self, mut left: Duration) {
        let mut is_stopped = self.is_stopped.subscribe();
        loop {
            let _ = is_stopped.wait_for(|stopped| !stopped).await;
            let start = Instant::now();
            if timeout(left, is_stopped.wait_for(|stopped| *stopped)).await.is_err() {
                return;
            }
            left = left.saturating_sub(start.elapsed());
        }
    }
}
