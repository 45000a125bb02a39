// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `tokio` feature on the fast path. `like_tokio` compares its behaviour with tokio's own.

use rdmafd::tokio::{Listener, Stream};
use rdmafd::Options;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{listen, pattern, Outcome};

async fn pair() -> std::io::Result<(Stream, Stream)> {
    let listener = Listener::from_std(listen(&Options::new()))?;
    let (client, (server, _)) =
        tokio::try_join!(Stream::connect(listener.local_addr()?), listener.accept())?;
    Ok((client, server))
}

#[tokio::test]
async fn a_stream_larger_than_the_rings_is_echoed_on_the_fast_path() -> Outcome {
    let (client, server) = pair().await?;
    let ((mut reader, mut writer), (mut from, mut to)) = (client.into_split(), server.into_split());
    let (bytes, mut echoed) = (pattern(0, 3 << 20), Vec::new());
    let write = async {
        for record in bytes.chunks(5000) {
            writer.write_all(record).await?;
        }
        writer.shutdown().await
    };
    let echo = async {
        tokio::io::copy(&mut from, &mut to).await?;
        to.shutdown().await
    };
    tokio::try_join!(write, echo, reader.read_to_end(&mut echoed))?;
    assert!(echoed == bytes);
    for stream in [reader.as_ref(), from.as_ref()] {
        let counters = stream.get_ref().status()?.counters;
        assert!(
            counters.fast_bytes > 20 * counters.kernel_bytes,
            "{counters:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn round_trips_lose_no_wake_up_across_migrations() -> Outcome {
    let (mut client, mut server) = pair().await?;
    let echo = tokio::spawn(async move {
        let mut buffer = [0; 64];
        while let length @ 1.. = server.read(&mut buffer).await? {
            server.write_all(&buffer[..length]).await?;
        }
        Outcome::Ok(())
    });
    for number in 0..300 {
        client.write_u32(number).await?;
        if number % 50 == 49 {
            client.get_ref().migrate()?;
        }
        assert_eq!(client.read_u32().await?, number);
    }
    let send = client.get_ref().status()?.send;
    assert!(send.fast_bytes > 1000 && send.migrations == 6, "{send:?}");
    drop(client);
    echo.await?
}
