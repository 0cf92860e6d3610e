//! How much video memory there is, and the context that goes with it.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tokio::process::Command;

const GIB: f64 = (1u64 << 30) as f64;
const AMD: &str = "0x1002";
/// macOS lets the GPU have about this much of the memory that it shares.
const APPLE_SHARE: f64 = 0.75;

/// The size of context for the cards of this machine, or for `cap` GiB if that is less.
pub(crate) async fn tier(cap: Option<f64>) -> anyhow::Result<u64> {
    let found = detect().await?;
    let tokens = tier_of(cap.map_or(found, |cap| cap.min(found)));
    tracing::info!("found {found:.1} GiB of video memory, and allow {tokens} tokens");
    Ok(tokens)
}

/// A card reports a little less than it is sold with.
fn tier_of(gib: f64) -> u64 {
    match gib {
        47.0.. => 262_144,
        23.0.. => 32_768,
        _ => 4096,
    }
}

/// In GiB, of all cards together, since the servers spread a model over them.
async fn detect() -> anyhow::Result<f64> {
    if cfg!(all(target_os = "macos", target_arch = "aarch64")) {
        let bytes = output("sysctl", &["-n", "hw.memsize"]).await.unwrap_or_default();
        return Ok(
            bytes.trim().parse::<f64>().context("cannot read hw.memsize")? * APPLE_SHARE / GIB
        );
    }
    match output("nvidia-smi", &["--query-gpu=name,memory.total", "--format=csv,noheader,nounits"])
        .await
    {
        Some(cards) => nvidia(&cards),
        None => Ok(amd(Path::new("/sys/class/drm"))),
    }
}

async fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let run = Command::new(program).args(arguments).kill_on_drop(true).output();
    let output = tokio::time::timeout(Duration::from_secs(10), run).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn nvidia(cards: &str) -> anyhow::Result<f64> {
    let gib = |card: &str| {
        let mib = card.rsplit(',').next().and_then(|mib| mib.trim().parse::<f64>().ok());
        mib.map(|mib| mib / 1024.0).with_context(|| {
            format!("nvidia-smi gives no size for {card:?}; use --budget-mode manual")
        })
    };
    cards.lines().filter(|line| !line.trim().is_empty()).map(gib).sum()
}

fn amd(drm: &Path) -> f64 {
    let bytes = |card: std::fs::DirEntry| {
        // Its connectors, such as `card0-DP-1`, and its render node stand beside it.
        card.file_name().to_str()?.strip_prefix("card")?.parse::<u32>().ok()?;
        let read = |name| std::fs::read_to_string(card.path().join("device").join(name)).ok();
        read("vendor").filter(|vendor| vendor.trim() == AMD)?;
        read("mem_info_vram_total")?.trim().parse::<f64>().ok()
    };
    std::fs::read_dir(drm)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(bytes)
        .fold(0.0, |sum, card| sum + card / GIB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvidia_cards_add_up_and_count_as_they_are_sold() {
        let card = "NVIDIA GeForce RTX 4090, 24564\r\n";
        let tiers = ["NVIDIA T4, 15360\n", card, &card.repeat(2)]
            .map(|cards| tier_of(nvidia(cards).unwrap()));
        assert_eq!(tiers, [4096, 32_768, 262_144]);
        assert!(nvidia("NVIDIA GB10, [N/A]").is_err());
    }

    #[test]
    fn each_amd_card_counts_once() {
        let drm = tempfile::tempdir().unwrap();
        for (node, vendor) in [
            ("card0", AMD),
            ("card0-DP-1", AMD),
            ("renderD128", AMD),
            ("card1", AMD),
            ("card2", "0x8086"),
        ] {
            let device = drm.path().join(node).join("device");
            std::fs::create_dir_all(&device).unwrap();
            std::fs::write(device.join("vendor"), format!("{vendor}\n")).unwrap();
            std::fs::write(device.join("mem_info_vram_total"), "17179869184\n").unwrap();
        }
        assert_eq!(amd(drm.path()), 32.0);
    }
}
