//! `POST /forge/check`: the verdict on replies that the caller has fetched itself.

use bytes::Bytes;
use forgeguard_core::{Checked, GuardError, Report};
use forgeguard_llm::chat::{Adaptations, Request, check};
use forgeguard_llm::{ApiError, Protocol};
use http::StatusCode;

use crate::Proxy;
use crate::chat::guard_failed;
use crate::response::{self, Response};
use crate::routes::Admitted;

impl Proxy {
    pub(crate) async fn check(
        &self,
        body: &Bytes,
        Admitted { guarding, caller, arrival, .. }: Admitted<'_>,
    ) -> Result<Response, ApiError> {
        let request = Request::parse(Protocol::Chat, body, &self.tools, &Adaptations::default())?;
        let (mut turn, replies) = check::read_request(&request)?;
        turn.facts.caller = caller.cloned();
        let mut report = Report::default();
        let checked = guarding.guard.check(turn.clone(), &replies, &mut report).await;
        let checked = checked.map_err(|fault| guard_failed(GuardError::Validator(fault), &report));
        if let Some(arrival) = arrival {
            let result = match &checked {
                Ok(Checked::Accepted(delivery)) => Ok(Some(delivery)),
                Ok(_) => Ok(None),
                Err(error) => Err(error.status.as_u16()),
            };
            guarding.show(&arrival.served(&turn, &report, None, result));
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
