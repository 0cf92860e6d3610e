//! A guarded answer as a stream.

use std::task::{Context, Poll};
use std::time::Duration;

use forgeguard_core::{Delivery, Listener, Report, Text};
use forgeguard_llm::{ApiError, Author, Protocol, Writer};
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::job::Job;
use crate::response::{self, Response};

/// Well within the idle timeouts of clients and load balancers.
pub const DEFAULT_KEEP_ALIVE: Duration = Duration::from_secs(10);

enum Part {
    Text(Text, Author),
    End(Box<(Box<Job>, Delivery, Report)>),
    Failure(ApiError),
    /// Nothing has come for a while.
    Silence,
}

struct Outlet<F> {
    parts: mpsc::Sender<Part>,
    author: F,
}

impl<F: Fn() -> Author + Send> Listener for Outlet<F> {
    async fn send_text(&mut self, text: Text) {
        let part = Part::Text(text, (self.author)());
        // If the client has left, the task that runs the guard is about to notice.
        let _ = self.parts.send(part).await;
    }
}

impl Job {
    /// The head waits for the first part, so that an early failure still gets its own status.
    pub(crate) async fn stream(
        mut self: Box<Self>,
        protocol: &'static dyn Protocol,
    ) -> Result<Response, ApiError> {
        let (sender, mut receiver) = mpsc::channel(1);
        let (mut writer, period) = (self.writer(), self.proxy.keep_alive);
        let budget = self.proxy.budget.clone();
        let has_others = self.proxy.routes.routing().backends.len() > 1;
        let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        tokio::spawn(async move {
            let mut outlet = Outlet { parts: sender.clone(), author: self.router.follow_author() };
            let last = tokio::select! {
                result = self.run(Some(&mut outlet)) => result,
                () = sender.closed() => return,
            };
            let last = last.map_or_else(Part::Failure, |(delivery, report)| {
                Part::End(Box::new((self, delivery, report)))
            });
            // A client that has left is owed nothing.
            let _ = sender.send(last).await;
        });
        let mut parts =
            stream::poll_fn(move |context| next_part(&mut receiver, &mut ticks, context));
        let first = match parts.next().await {
            Some(Part::Failure(error)) if !protocol.sends_as_event(&error) => {
                return Err(error);
            }
            Some(part) => part,
            None => {
                return Err(ApiError::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "internal_error",
                    "the guard stopped",
                ));
            }
        };
        let headers: Vec<_> = match &first {
            Part::End(end) => response::report_headers(&end.2).collect(),
            // After mere reasoning, another backend may yet answer.
            Part::Text(text, author) if !text.prose.is_empty() || !has_others => {
                response::backend_header(author.name()).into_iter().collect()
            }
            _ => Vec::new(),
        };
        let events = stream::iter([first])
            .chain(parts)
            .map(move |part| Ok(budget.hold(write(&mut writer, part))));
        let mut response =
            response::events(HeaderValue::from_static(protocol.stream_type()), events);
        response.headers_mut().extend(headers);
        Ok(response)
    }
}

fn next_part(
    receiver: &mut mpsc::Receiver<Part>,
    ticks: &mut Interval,
    context: &mut Context<'_>,
) -> Poll<Option<Part>> {
    match receiver.poll_recv(context) {
        Poll::Pending => ticks.poll_tick(context).map(|_| Some(Part::Silence)),
        ready => {
            ticks.reset();
            ready
        }
    }
}

fn write(writer: &mut Writer, part: Part) -> String {
    match part {
        Part::Text(text, author) => {
            writer.follow(author);
            writer.text(text)
        }
        Part::End(end) => {
            writer.follow(end.0.router.exchange().author());
            writer.end(end.0.router.final_answer(end.1))
        }
        Part::Failure(error) => writer.error(&error),
        Part::Silence => writer.keep_alive(),
    }
}
