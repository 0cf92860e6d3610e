//! What the workflow runner has to tell the model.

/// The default text of a notice, which uses all of its placeholders.
pub(crate) fn template(code: &str) -> Option<&'static str> {
    Some(match code {
        "context-warning" => {
            "The conversation fills {percent}% of your context ({tokens} of {budget} tokens), and older \
             results will be removed. Be brief, and restate what you still need."
        }
        "keep-going" => {
            "That call has already succeeded. Take the next step, and end with: {tools}."
        }
        "rolled-back" => {
            "An attempt with {tools} failed and has been taken out of this conversation: {error}\n\
             Make a new plan that does not depend on it."
        }
        "steps-removed" => {
            "To save room, {count} earlier steps were removed here. These tools have been used with \
             success: {tools}. Go on from where you are."
        }
        "summary" => "A summary of earlier steps, which were removed to save room:\n{summary}",
        "summary-request" => {
            "Below is part of the record of an assistant's work on this task: {task}\n\n{transcript}\n\n\
             Sum up in a few lines what was done and what was found. Keep the names, paths and numbers \
             that the task needs. Write nothing else."
        }
        "tools-deferred" => "You can also call these tools, which are not described here: {tools}.",
        "verify-failed" => {
            "The task is not done: the check `{command}` fails with this output.\n{output}\n\
             Reply with a tool call that finds or fixes the cause."
        }
        _ => return None,
    })
}
