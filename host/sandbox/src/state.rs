//! All that one instance can reach: WASI under its grants, and the `host` interface.

pub(crate) mod capabilities;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use forgeguard_core::{Call, Message, Need, Note, Request, Source};
use serde::Serialize;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use self::capabilities::ToolCallContext;
use crate::access::Access;
use crate::bindings::{host, types};
use crate::files::locking::FileLock;
use crate::guest_log::{GuestLog, one_line};
use crate::limits::{MAX_RANDOM_BYTES, MAX_RESOURCES, MemoryBudget};

const MAX_NOTES: usize = 32;
const MAX_NOTE_BYTES: usize = 512;

pub(crate) struct State {
    pub(crate) memory: MemoryBudget,
    pub(crate) notes: Vec<Note>,
    pub(crate) access: Access,
    /// Only in a tool's `run`.
    pub(crate) tool_call: Option<Box<ToolCallContext>>,
    pub(crate) file_lock: Option<Arc<FileLock>>,
    /// The folder of each WASI listing, by its handle. Kept only if some path is denied.
    pub(crate) listed_folders: BTreeMap<u32, PathBuf>,
    /// Absent in calls that are lent no turn, and so cannot ask for it.
    request: Option<Arc<Request>>,
    settings: Arc<str>,
    /// Made on first use, since most calls never touch WASI.
    wasi: Option<Box<Wasi>>,
}

struct Wasi {
    context: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
    log: GuestLog,
}

impl Wasi {
    fn new(access: &Access) -> Box<Self> {
        let log = GuestLog::default();
        let mut context = WasiCtx::builder();
        context
            .stdout(log.clone())
            .stderr(log.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(MAX_RANDOM_BYTES);
        access.authority.grants.preopen(&mut context, access.preview.is_none());
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_RESOURCES);
        Box::new(Self { context: context.build(), http: WasiHttpCtx::new(), table, log })
    }
}

impl State {
    pub(crate) fn new(
        memory: usize,
        settings: Arc<str>,
        request: Option<Arc<Request>>,
        access: Access,
        tool_call: Option<Box<ToolCallContext>>,
    ) -> Self {
        Self {
            memory: MemoryBudget::new(memory),
            notes: Vec::new(),
            access,
            tool_call,
            file_lock: None,
            listed_folders: BTreeMap::new(),
            request,
            settings,
            wasi: None,
        }
    }

    /// What the guest printed, if anything.
    pub(crate) fn take_log(&self) -> Option<String> {
        self.wasi.as_ref().map(|wasi| wasi.log.take()).filter(|log| !log.is_empty())
    }

    /// The handle for the state's one turn, which needs no table entry.
    pub(crate) fn lend_turn() -> Resource<host::Turn> {
        Resource::new_borrow(0)
    }

    fn read_request<T: Default>(&self, question: impl FnOnce(&Request) -> T) -> T {
        self.request.as_deref().map(question).unwrap_or_default()
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let wasi = self.wasi.get_or_insert_with(|| Wasi::new(&self.access));
        WasiCtxView { ctx: &mut wasi.context, table: &mut wasi.table }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let wasi = self.wasi.get_or_insert_with(|| Wasi::new(&self.access));
        WasiHttpCtxView { hooks: &mut self.access, table: &mut wasi.table, ctx: &mut wasi.http }
    }
}

impl types::Host for State {}

impl host::Host for State {
    fn settings(&mut self) -> String {
        self.settings.as_ref().to_owned()
    }

    fn find_secrets(&mut self, text: String) -> Vec<(u32, u32)> {
        let offset = |at: usize| u32::try_from(at).unwrap_or(u32::MAX);
        let found = self.access.authority.secrets.find(text.as_bytes());
        found.into_iter().map(|secret| (offset(secret.start), offset(secret.end))).collect()
    }

    fn note(&mut self, code: String, message: String) {
        if self.notes.len() < MAX_NOTES {
            let [code, message] = [code, message].map(|text| one_line(&text, MAX_NOTE_BYTES));
            self.notes.push(Note { code, message });
        }
    }
}

impl host::HostTurn for State {
    fn tool_names(&mut self, _: Resource<host::Turn>) -> Vec<String> {
        self.read_request(|request| request.tools.specs().map(|tool| tool.name.clone()).collect())
    }

    fn tool(&mut self, _: Resource<host::Turn>, name: String) -> Option<types::ToolSpec> {
        self.read_request(|request| request.tools.get(&name).map(Into::into))
    }

    fn check(&mut self, _: Resource<host::Turn>, call: types::Call) -> Vec<types::Problem> {
        self.read_request(|request| {
            request.tools.check(&call.into()).into_iter().map(Into::into).collect()
        })
    }

    fn history(&mut self, _: Resource<host::Turn>, last: Option<u32>) -> String {
        let last = last.map(|count| count as usize);
        self.read_request(|request| {
            serde_json::to_string(&request.conversation.steps(last)).unwrap_or_default()
        })
    }

    fn has_succeeded(
        &mut self,
        _: Resource<host::Turn>,
        tool: String,
        argument: Option<(String, String)>,
    ) -> bool {
        let argument =
            argument.map(|(key, json)| serde_json::from_str(&json).map(|value| (key, value)));
        let Ok(argument) = argument.transpose() else { return false };
        self.read_request(|request| {
            request
                .conversation
                .has_succeeded(&tool, argument.as_ref().map(|(key, value)| (&**key, value)))
        })
    }

    fn messages(&mut self, _: Resource<host::Turn>, last: Option<u32>) -> Result<String, String> {
        self.access.require(Need::Conversation)?;
        Ok(self.read_request(|request| {
            let all = request.conversation.lazy_messages().iter().enumerate();
            let older = last.map_or(0, |last| all.len().saturating_sub(last as usize));
            let shown = all.skip(older).map(|(index, each)| ShownMessage::new(index, each.get()));
            serde_json::to_string(&shown.collect::<Vec<_>>()).unwrap_or_default()
        }))
    }

    fn facts(&mut self, _: Resource<host::Turn>) -> String {
        self.read_request(|request| serde_json::to_string(&request.facts).unwrap_or_default())
    }

    fn drop(&mut self, _: Resource<host::Turn>) -> wasmtime::Result<()> {
        Ok(())
    }
}

/// A message as `turn.messages` gives it.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct ShownMessage<'a> {
    index: usize,
    source: Source,
    role: &'a str,
    text: &'a str,
    reasoning: &'a str,
    calls: &'a [Call],
    call_id: Option<&'a str>,
    is_error: bool,
    attachments: usize,
}

impl<'a> ShownMessage<'a> {
    fn new(index: usize, message: &'a Message) -> Self {
        Self {
            index,
            source: message.source,
            role: message.role(),
            text: &message.text,
            reasoning: &message.reasoning,
            calls: &message.calls,
            call_id: message.call_id.as_deref(),
            is_error: message.is_error(),
            attachments: message.attachments.len(),
        }
    }
}
