//! What the node says of itself. Each report runs a program there, so all who ask share one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use mountwarden_node::cluster::chart::Report;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::node;

#[derive(Default)]
pub struct Reports(Mutex<Option<(Instant, Arc<Result<Report>>)>>);

async fn ask() -> Result<Report> {
    Ok(serde_json::from_slice(&node::chart("report", &()).await?)?)
}

impl Reports {
    pub async fn no_older_than(&self, age: Duration) -> Arc<Result<Report>> {
        let mut latest = self.0.lock().await;
        match &*latest {
            Some((made, report)) if made.elapsed() < age => report.clone(),
            _ => {
                let report = Arc::new(ask().await);
                latest.insert((Instant::now(), report)).1.clone()
            }
        }
    }
}
