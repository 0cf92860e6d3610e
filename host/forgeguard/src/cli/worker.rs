//! `forgeguard worker`.

use std::io::{self, Write};

use super::signals::Stop;
use super::{logging, tool};
use crate::Error;
use crate::config::Config;
use crate::options::Options;

pub(super) async fn run(flags: Options) -> anyhow::Result<()> {
    let mut config = Config::load(flags)?;
    logging::start_as_told(&config);
    let pool = config.pool().await?.ok_or_else(|| Error::config("a worker needs --nats URL"))?;
    // One config may serve both sides, and these are the caller's.
    config.tools.workers = Ok(None);
    config.tools.mcp_servers.clear();
    let toolbox = tool::toolbox(config).await?;
    let (mut stop, mut second_stop) = (Stop::new()?, Stop::new()?);
    let listener = pool.listen().await.map_err(anyhow::Error::msg)?;
    writeln!(io::stdout(), "ready")?;
    let insisted = async {
        second_stop.asked().await;
        tracing::info!("finishing the calls in progress; ask again to stop at once");
        second_stop.asked().await;
    };
    tokio::select! {
        () = toolbox.serve(listener, stop.asked()) => {}
        () = insisted => {}
    }
    Ok(())
}
