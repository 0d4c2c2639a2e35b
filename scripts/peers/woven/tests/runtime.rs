//! A race between two tokio tasks, in a test binary of a realistic size.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

#[weaver::test]
fn tasks_buggy() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let list = Arc::new(Mutex::new(Vec::new()));
    let tasks = [list.clone(), list.clone()].map(|list| {
        runtime.spawn(async move {
            if list.lock().await.is_empty() {
                list.lock().await.push(7);
            }
        })
    });
    for task in tasks {
        runtime.block_on(task).unwrap();
    }
    assert!(list.blocking_lock().len() == 1, "BUG: duplicate");
}

/// The benchmark does not run this; it links in the rest of tokio.
#[tokio::test(flavor = "multi_thread")]
async fn echo() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let (mut server, _) = listener.accept().await?;
    client.write_all(&tokio::fs::read("Cargo.toml").await?[..1]).await?;
    assert_eq!(tokio::time::timeout(Duration::from_secs(5), server.read_u8()).await??, b'[');
    assert!(tokio::process::Command::new("true").status().await?.success());
    Ok(())
}
