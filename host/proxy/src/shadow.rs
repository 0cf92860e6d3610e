//! `--observe`: the client gets the backend's answer as it is, and the guard judges a copy.

use std::convert::Infallible;

use forgeguard_core::{Guard, Outcome, Report, Request};
use forgeguard_llm::{Claim, Response};
use http::HeaderValue;

use crate::job::Job;

/// A stream takes a few hundred bytes for each token.
const MAX_COPIED_BYTES: usize = 64 << 20;

/// What `guard` would have done about the reply in `report`, which no guard has touched.
pub(crate) async fn judge(guard: &Guard, request: &Request, report: Report) -> Report {
    let mut judged = Report { first_reply_at: report.first_reply_at, ..Report::default() };
    let replies = report.replies.as_deref().unwrap_or_default();
    if replies.is_empty() {
        return Report { is_observed: true, ..report };
    }
    if guard.check(request.clone(), replies, &mut judged).await.is_err() {
        // The guard would have withheld the reply, and the report names the plugin that has failed.
        judged.outcome = Outcome::Exhausted;
    }
    Report { is_observed: true, replies: report.replies, ..judged }
}

/// A copy of an answer that is being relayed. It is judged when this is dropped, so a client that hangs up at the last
/// event loses no record.
pub(crate) struct Shadow {
    job: Option<Box<Job>>,
    content_type: HeaderValue,
    copy: Vec<u8>,
    claim: Claim,
}

impl Shadow {
    pub(crate) fn new(job: Box<Job>, content_type: HeaderValue) -> Self {
        Self { claim: job.proxy.budget.claim(), job: Some(job), content_type, copy: Vec::new() }
    }

    pub(crate) fn add(&mut self, bytes: &[u8]) {
        let size = self.copy.len() + bytes.len();
        if self.job.is_none() {
            return;
        } else if size > MAX_COPIED_BYTES {
            tracing::warn!("an answer of more than {} MiB is not judged", MAX_COPIED_BYTES >> 20);
        } else if let Err(cause) = self.claim.grow_for_reply(size) {
            tracing::warn!("an answer is not judged: {cause}");
        } else {
            return self.copy.extend_from_slice(bytes);
        }
        (self.job, self.copy) = (None, Vec::new());
    }

    /// Starts the judging, and returns a wait for its end.
    pub(crate) fn finish(&mut self) -> impl Future<Output = ()> + use<> {
        let runtime = tokio::runtime::Handle::try_current().ok();
        let task = self.job.take().zip(runtime).map(|(mut job, runtime)| {
            let copy = std::mem::take(&mut self.copy).into();
            job.router.replay(Response::recorded(self.content_type.clone(), copy));
            runtime.spawn(async move { drop(job.run(None::<&mut Infallible>).await) })
        });
        async {
            if let Some(task) = task {
                // The client's answer does not depend on it.
                let _ = task.await;
            }
        }
    }
}

impl Drop for Shadow {
    fn drop(&mut self) {
        self.job.iter_mut().for_each(|job| job.is_abandoned = true);
        drop(self.finish());
    }
}
