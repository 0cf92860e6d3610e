//! Holds an answer to the JSON format that the client has asked for. Validators get it as the arguments of a call.

use std::sync::Arc;

use crate::judge::JudgedReply;
use crate::validate::Validation;
use crate::{Call, Chain, Report, Request, ToolChoice, ValidatorFault};

impl JudgedReply {
    pub(crate) async fn check_format(
        &mut self,
        chain: &Chain,
        request: &Request,
        report: &mut Report,
    ) -> Result<(), ValidatorFault> {
        // The client has to see why a reply was cut off, and a retry would end the same way.
        let has_ended = matches!(self.reply.finish_reason.as_deref(), None | Some("stop"));
        let is_answer = self.is_prose && self.is_deliverable() && has_ended;
        let Some(format) = request.reply_format.as_ref().filter(|_| is_answer) else {
            return Ok(());
        };
        let name = format.specs().map(|tool| tool.name.clone()).collect();
        let call = Call {
            name,
            arguments: self.reading.text(&self.reply.content, 0).prose,
            ..Call::default()
        };
        // A model's refusal comes in a member of its own, with no text.
        if call.arguments.is_empty() || format.check(&call).is_empty() {
            return Ok(());
        }
        let mut request = Request { tools: Arc::clone(format), ..request.clone() };
        (request.facts.tool_choice, request.facts.chosen_tools) = (ToolChoice::Auto, Vec::new());
        let request = Arc::new(request);
        let mut validation = Validation::new(chain, &request, "", report).of_json_reply();
        validation.add(vec![call]).await?;
        let (mut calls, problems) = validation.check(false).await?;
        self.json = calls.pop().filter(|_| problems.is_empty()).map(|call| call.arguments);
        self.problems.extend(problems.into_iter().map(|problem| problem.with("json-reply", true)));
        Ok(())
    }
}
