//! Judges a reply for a loop that Python runs. Python keeps the task's state, and sends it with each reply.

use forgeguard_core::{
    Call, CallLog, CheckOutcome, Conversation, Facts, Guard, Output, Reply, Report, Request,
    Source, ToolSet, ToolSpec, WorkflowRules,
};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(crate) struct Turn {
    /// The name and the schema of each.
    tools: Vec<(String, Value)>,
    rules: WorkflowRules,
    /// For retries, faulty arguments and early calls.
    budgets: [u32; 3],
    succeeded: Vec<Call>,
    /// The text and the calls of each attempt.
    replies: Vec<(String, Vec<Call>)>,
}

pub(crate) async fn check(guard: &Guard, turn: Turn) -> Value {
    let Turn { tools, rules, budgets: [retries, tool_errors, early_calls], succeeded, replies } =
        turn;
    let spec = |(name, schema): (String, Value)| ToolSpec {
        name,
        description: String::new(),
        parameters: schema.to_string(),
        meta: String::new(),
    };
    let mut conversation = Conversation::with_call_log(CallLog::default());
    let results: Vec<_> = succeeded.into_iter().map(|call| (call, Output::default())).collect();
    conversation.log_step(true, &results);
    // The results are not known, so no call may be taken for a pointless repeat of the last step.
    conversation.log_step(true, &[]);
    let facts =
        Facts { parallel_calls: true, after_user: true, workflow: Some(rules), ..Facts::default() };
    let tools = ToolSet::new(tools.into_iter().map(spec)).into();
    let request = Request { tools, conversation, facts, ..Request::default() };
    let reply = |(content, calls)| Reply { content, calls, ..Reply::default() };
    let replies: Vec<_> = replies.into_iter().map(reply).collect();

    let mut report = Report::default();
    let guard = guard.with_budgets(retries, tool_errors, early_calls);
    let outcome = guard.check(request, &replies, &mut report).await;
    let problems: Vec<_> = report.last_problems().collect();
    match outcome {
        Ok(CheckOutcome::Accepted(delivery)) => {
            json!({"calls": delivery.calls, "reasoning": delivery.text.reasoning, "problems": []})
        }
        Ok(CheckOutcome::Retry(messages)) => {
            let nudges = messages.rsplit(|message| message.source == Source::Model).next();
            let nudges: Vec<_> = nudges.into_iter().flatten().map(|nudge| &nudge.text).collect();
            json!({"nudges": nudges, "problems": problems})
        }
        Ok(CheckOutcome::Exhausted) => json!({"problems": problems}),
        Err(fault) => json!({"fault": fault.to_string(), "problems": []}),
    }
}
