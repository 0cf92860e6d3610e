//! A guarded answer as server-sent events.

use std::task::{Context, Poll};
use std::time::Duration;

use forgeguard_core::{Delivery, Listener, Report, Text};
use forgeguard_llm::{ApiError, Protocol, Writer};
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::chat::Job;
use crate::response::{self, Response};

/// Well within the idle timeouts of clients and load balancers.
pub const DEFAULT_KEEP_ALIVE: Duration = Duration::from_secs(10);

enum Part {
    Text(Text),
    End(Box<(Job, Delivery, Report)>),
    Failure(ApiError),
    /// Nothing has come for a while.
    Silence,
}

struct Outlet(mpsc::Sender<Part>);

impl Listener for Outlet {
    async fn send_text(&mut self, text: Text) {
        // If the client has left, the task that runs the guard is about to notice.
        let _ = self.0.send(Part::Text(text)).await;
    }
}

impl Job {
    /// The head waits for the first part, so that an early failure still gets its own status.
    pub(crate) async fn stream(
        mut self,
        protocol: &'static dyn Protocol,
    ) -> Result<Response, ApiError> {
        let (sender, mut receiver) = mpsc::channel(1);
        let (mut writer, period) = (self.exchange.writer(), self.keep_alive());
        let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        tokio::spawn(async move {
            let mut outlet = Outlet(sender.clone());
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
        let headers = match &first {
            Part::End(end) => Some(response::report_headers(&end.2)),
            _ => None,
        };
        let events =
            stream::iter([first]).chain(parts).map(move |part| Ok(write(&mut writer, part).into()));
        let mut response =
            response::events(HeaderValue::from_static(protocol.stream_type()), events);
        response.headers_mut().extend(headers.into_iter().flatten());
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
        Part::Text(text) => writer.text(text),
        Part::End(end) => writer.end(end.0.exchange.final_answer(end.1)),
        Part::Failure(error) => writer.error(&error),
        Part::Silence => writer.keep_alive(),
    }
}
