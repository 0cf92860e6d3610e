//! A model server on bare sockets, so that it can reset them. The model's name says what it does.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

/// A preparer hides it.
pub(crate) const SECRET: &str = "swordfish";
const WORD_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(crate) enum Act {
    Call,
    Write,
    /// An invalid call first.
    Blunder,
    /// A placeholder, unless it is the strong model or is asked again.
    Guess,
    /// Only the first backend of the route is overloaded.
    Overload,
    BreakPreparer,
    BreakParser,
    BreakValidator,
    Reset,
    /// Resets the connection after a whole call, and before the reply's end.
    BreakOff,
    /// Until the client hangs up.
    Stall,
    Dawdle,
}

/// A backend's place in the route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    First,
    Spare,
    Strong,
}

impl Act {
    pub(crate) fn at_random() -> Self {
        use Act::*;
        let acts = [
            Call,
            Call,
            Write,
            Write,
            Blunder,
            Guess,
            Overload,
            BreakPreparer,
            BreakParser,
            BreakValidator,
            Reset,
            BreakOff,
            Stall,
        ];
        acts[fastrand::usize(..acts.len())]
    }

    pub(crate) fn model(self, id: u64) -> String {
        format!("[\"{self:?}\", {id}]")
    }
}

/// What a slow stream says.
pub(crate) fn story(id: u64) -> Vec<String> {
    (0..5 + id % 10).map(|word| format!("`{id}`.{word};")).collect()
}

/// Returns its URL.
pub(crate) fn start(role: Role) -> String {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(converse(BufReader::new(socket), role));
        }
    });
    url
}

async fn converse(mut socket: BufReader<TcpStream>, role: Role) -> io::Result<()> {
    socket.get_ref().set_nodelay(true)?;
    socket.get_ref().set_zero_linger()?;
    while let Some(request) = read_request(&mut socket).await? {
        if request.is_null() {
            socket.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n").await?;
            continue;
        }
        let (act, id) = serde_json::from_str(request["model"].as_str().unwrap()).unwrap();
        let is_retry = role == Role::Strong || request["messages"].as_array().unwrap().len() > 1;
        // The client then gets a reply that is not its own.
        let id = if request["messages"].to_string().contains(SECRET) { u64::MAX } else { id };
        if (act, role) == (Act::Overload, Role::First) {
            socket.write_all(b"HTTP/1.1 503 Busy\r\ncontent-length: 0\r\n\r\n").await?;
            continue;
        }
        if act == Act::Reset {
            break;
        }
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
        socket.write_all(head.as_bytes()).await?;
        for delta in deltas(act, id, is_retry) {
            socket.write_all(chunk(json!({"choices": [{"delta": delta}]})).as_bytes()).await?;
            if act == Act::Dawdle {
                tokio::time::sleep(WORD_PAUSE).await;
            }
        }
        match act {
            Act::BreakOff => break,
            Act::Stall => return socket.read_u8().await.map(drop),
            _ => {}
        }
        let end =
            chunk(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})) + &chunk("[DONE]");
        socket.write_all((end + "0\r\n\r\n").as_bytes()).await?;
    }
    Ok(())
}

fn deltas(act: Act, id: u64, is_retry: bool) -> Vec<Value> {
    let arguments = json!({"city": id.to_string()});
    let native = |arguments: Value| {
        let function = json!({"name": "get_weather", "arguments": arguments.to_string()});
        json!({"tool_calls": [{"index": 0, "id": "1", "function": function}]})
    };
    let written = |lead: &str| json!({"content": format!("{lead}<function=get_weather>{arguments}</function>")});
    // A loop or a sleep takes the plugin's whole deadline, so they are rare.
    let faults = if fastrand::u8(..) == 0 {
        &["loop", "sleep"][..]
    } else {
        &["trap", "exit", "recurse", "eat"]
    };
    let fault = faults[fastrand::usize(..faults.len())];
    match act {
        Act::Dawdle => story(id).into_iter().map(|word| json!({"content": word})).collect(),
        Act::Write => vec![written("")],
        Act::BreakParser => vec![written(&format!("@parser {fault}\n"))],
        Act::BreakValidator => vec![native(json!({"city": format!("@validator {fault}")}))],
        Act::Blunder if !is_retry => vec![native(json!({}))],
        Act::Guess if !is_retry => vec![native(json!({"city": "<your city>"}))],
        _ => vec![native(arguments.clone())],
    }
}

fn chunk(data: impl std::fmt::Display) -> String {
    let event = format!("data: {data}\n\n");
    format!("{:x}\r\n{event}\r\n", event.len())
}

async fn read_request(socket: &mut BufReader<TcpStream>) -> io::Result<Option<Value>> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if socket.read_line(&mut head).await? == 0 {
            return Ok(None);
        }
    }
    // The proxy asks what the server tells of its models.
    let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) else {
        return Ok(Some(Value::Null));
    };
    let mut body = vec![0; length.parse().unwrap()];
    socket.read_exact(&mut body).await?;
    Ok(Some(serde_json::from_slice(&body)?))
}
