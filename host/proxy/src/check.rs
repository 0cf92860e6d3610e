//! `POST /forge/check`: the verdict on replies that the caller has fetched itself.

use bytes::Bytes;
use forgeguard_core::{CheckOutcome, GuardError, Report};
use forgeguard_llm::ApiError;
use forgeguard_llm::chat::check;
use forgeguard_llm::protocol::chat::Chat;
use http::StatusCode;

use crate::Proxy;
use crate::response::{self, Response, guard_failed};
use crate::routes::Admitted;

impl Proxy {
    pub(crate) async fn check(
        &self,
        body: &Bytes,
        Admitted { pipeline, caller, arrival, .. }: Admitted<'_>,
    ) -> Result<Response, ApiError> {
        let (client, _claim) = self.decode(&Chat, body)?;
        let replies =
            check::read_replies(&client.parameter::<Vec<_>>("replies")?.unwrap_or_default())?;
        client.check_guardable()?;
        let mut request = client.request.clone();
        request.facts.workflow = client.parameter("workflow")?;
        request.facts.caller = caller.cloned();
        let mut report = Report::default();
        let checked = pipeline
            .shadow
            .as_ref()
            .unwrap_or(&pipeline.guard)
            .check(request.clone(), &replies, &mut report)
            .await;
        self.count_faults(&request, &report);
        let checked = checked.map_err(|fault| guard_failed(GuardError::Validator(fault), &report));
        if let Some(arrival) = arrival {
            let result = match &checked {
                Ok(CheckOutcome::Accepted(delivery)) => Ok(Some(delivery)),
                Ok(_) => Ok(None),
                Err(error) => Err(error),
            };
            pipeline.show(&arrival.served(&request, &report, None, result));
        }
        let answer = check::write_answer(&checked?, &report);
        if (report.attempts as usize) < replies.len() {
            return Err(ApiError::invalid_request(format_args!(
                "the turn ended with reply {}; `replies` must start anew with each turn",
                report.attempts
            )));
        }
        Ok(response::json(StatusCode::OK, answer.to_string()))
    }
}
