//! A response's body, from parts of files.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use tenantry_meter::ControlPoint;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

const CHUNK_BYTES: u64 = 256 << 10;
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// A `header`, and then a range of a file.
pub struct Piece {
    pub header: Vec<u8>,
    pub file: File,
    pub offset: u64,
    pub length: u64,
}

/// Reads in the current workflow, and holds no thread while the reader is slow. Each chunk passes any `point`.
pub fn stream(pieces: Vec<Piece>, point: Option<ControlPoint>) -> Body {
    let (chunks, body) = mpsc::channel(2);
    tenantry_meter::spawn(async move {
        for Piece { header, file, offset, length } in pieces {
            let file = Arc::new(file);
            if !header.is_empty() {
                chunks.send(Ok(header)).await.ok()?;
            }
            for done in (0..length).step_by(CHUNK_BYTES as usize) {
                let size = CHUNK_BYTES.min(length - done);
                // To break off would count as a failure of the map, so only the reader gives up.
                while let Some(point) = point
                    && point.pass(size).await.is_err()
                {
                    timeout(RETRY_DELAY, chunks.closed()).await.err()?;
                }
                chunks
                    .send(read(file.clone(), offset.saturating_add(done), size).await)
                    .await
                    .ok()?;
            }
        }
        Some(())
    });
    Body::from_stream(ReceiverStream::new(body))
}

async fn read(file: Arc<File>, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let read = tenantry_meter::spawn_blocking(move || {
        let mut chunk = vec![0; size as usize];
        file.read_exact_at(&mut chunk, offset).map(|()| chunk)
    });
    read.await.map_err(io::Error::other)?
}
