//! Getting the right bytes out of bad mirrors.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::*;
use crate::progress::Event;

#[tokio::test]
async fn each_bad_mirror_gets_one_try_and_a_spare_gets_none() {
    let bad = [
        Server::new(|_| Answer::new(404, "")),
        Server::new(|_| Answer::new(503, "")),
        Server::new(|_| Answer::SILENCE),
        serving(&noise(2)),
    ];
    let (good, spare) = (serving(&noise(1)), serving(&noise(1)));
    Bench::new().gets(&noise(1), &bad.iter().chain([&good, &spare]).collect::<Vec<_>>()).await;
    assert_eq!(bad.map(|mirror| mirror.asked().len()), [1; 4]);
    assert!(spare.asked().is_empty());
}

#[tokio::test]
async fn every_mirror_is_reported_under_the_most_telling_code() {
    let (missing, busy) = (Server::new(|_| Answer::new(404, "")), Server::new(|_| Answer::new(503, "")));
    let wrong = serving(&noise(2));
    for (mirrors, code) in [
        (vec![&missing], Code::AssetMissing),
        (vec![&missing, &busy], Code::AssetUnreachable),
        (vec![&missing, &wrong, &busy], Code::AssetHashMismatch),
    ] {
        let (bench, asset) = (Bench::new(), asset(&noise(1), Packing::Plain, &mirrors));
        let problem = bench.fetch(&asset).await.unwrap_err();
        assert_eq!(problem.code, code, "{problem}");
        assert!(asset.urls.iter().all(|url| problem.message.contains(url.as_str())), "{problem}");
        assert!(bench.listing().is_empty());
    }
}

#[tokio::test]
async fn a_download_that_has_long_been_useless_is_not_repeated_at_once() {
    for (served, code) in [(noise(2), Code::AssetHashMismatch), (noise(1), Code::ArchiveInvalid)] {
        let (bench, mirror) = (Bench::new(), serving(&served));
        let asset = asset(&noise(1), Packing::Tar, &[&mirror]);
        let first = crate::problem::Problem::new(code, "long ago");
        bench.cache.quarantine.note(&asset, &asset.urls[0], &first, Instant::now() - Duration::from_secs(1000));
        let problem = bench.fetch(&asset).await.unwrap_err();
        assert_eq!((problem.code, bench.fetch(&asset).await.unwrap_err()), (code, problem));
        assert_eq!(mirror.asked().len(), 1);
        bench.gets(&served, &[&mirror]).await;
    }
}

#[tokio::test]
async fn an_archive_survives_more_cuts_than_a_mirror_has_strikes() {
    let archive = gzip(&tar(&[("bin/tool", &noise(1))]));
    let served = archive.clone();
    let mirror = Server::new(move |asked| Answer::file(asked, &served).after(60_000, Fault::Cut));
    let bench = Bench::new();
    let cached = bench.fetch(&asset(&archive, Packing::Tar, &[&mirror])).await.unwrap();
    assert!(content(&cached, "bin/tool") == noise(1));
    assert_eq!(range_starts(&mirror)[..3], [None, Some(60_000), Some(120_000)]);
}

#[tokio::test]
async fn the_next_mirror_goes_on_after_a_cut_a_stall_or_a_trickle() {
    let survive = async |fault| {
        let (first, second) = (failing_once(&noise(1), 1000, fault), serving(&noise(1)));
        Bench::new().gets(&noise(1), &[&first, &second]).await;
        assert!(matches!(range_starts(&second)[..], [Some(1000..)]));
    };
    tokio::join!(survive(Fault::Cut), survive(Fault::Stall), survive(Fault::Trickle));
}

#[tokio::test]
async fn a_sole_mirror_may_be_slow_to_start_or_slow_throughout() {
    let late = Server::new(|_| {
        std::thread::sleep(Duration::from_secs(4));
        Answer::new(200, noise(1))
    });
    let steady = Server::new(|_| Answer::new(200, noise(1)).after(0, Fault::Slow));
    let gets = async |mirror| Bench::new().gets(&noise(1), &[mirror]).await;
    tokio::join!(gets(&late), gets(&steady));
    assert_eq!(steady.asked().len(), 1);
}

#[tokio::test]
async fn a_server_that_ignores_or_botches_ranges_still_serves() {
    for botch in [200, 206, 416] {
        let mirror = Server::new(move |asked| match (asked.number, asked.range_start()) {
            (0, _) => Answer::new(200, noise(1)).after(100_000, Fault::Cut),
            (_, Some(_)) => Answer::new(botch, noise(1)).with("Content-Range", "bytes 200000-399999/400000"),
            (_, None) => Answer::new(200, noise(1)),
        });
        Bench::new().gets(&noise(1), &[&mirror]).await;
    }
}

#[tokio::test]
async fn a_good_mirror_is_not_blamed_for_the_start_that_a_bad_one_gave() {
    let (bad, good) = (failing_once(&noise(2), 100_000, Fault::Cut), serving(&noise(1)));
    Bench::new().gets(&noise(1), &[&bad, &good]).await;
    assert_eq!(range_starts(&good), [Some(100_000), None]);
}

#[tokio::test]
async fn a_plain_file_resumes_in_a_later_run_unless_its_start_was_wrong() {
    for (start, expected) in [(noise(1), vec![Some(100_000)]), (noise(2), vec![Some(100_000), None])] {
        let bench = Bench::new();
        let asset = asset(&noise(1), Packing::Plain, &[&failing_once(&start, 100_000, Fault::Cut)]);
        bench.fetch(&asset).await.unwrap_err();
        assert_eq!(bench.cache.lookup(&asset), None);
        bench.cache.retain([crate::fetch::assets::AssetKey::of(&asset)]).unwrap();
        let mirror = serving(&noise(1));
        bench.gets(&noise(1), &[&mirror]).await;
        assert_eq!(range_starts(&mirror), expected);
    }
}

#[tokio::test]
async fn an_abandoned_download_lets_go_and_keeps_its_bytes() {
    let (bench, arrived) = (Bench::new(), CancellationToken::new());
    let stalled = asset(&noise(1), Packing::Plain, &[&failing_once(&noise(1), 100_000, Fault::Stall)]);
    let tell = arrived.clone();
    let progress = Progress::new(move |_| tell.cancel());
    assert!(arrived.run_until_cancelled(bench.cache.fetch(&stalled, &progress)).await.is_none());
    let mirror = serving(&noise(1));
    bench.gets(&noise(1), &[&mirror]).await;
    assert!(matches!(range_starts(&mirror)[..], [Some(1..)]));
}

#[tokio::test]
async fn content_encoding_is_undone_unless_the_checksum_is_of_the_gzip() {
    for expected in [noise(1), gzip(&noise(1))] {
        let mirror = Server::new(|asked| {
            let answer = Answer::file(asked, &gzip(&noise(1))).with("Content-Encoding", "gzip");
            if asked.number == 0 { answer.after(300_000, Fault::Cut) } else { answer }
        });
        Bench::new().gets(&expected, &[&mirror]).await;
    }
}

#[tokio::test]
async fn redirects_are_followed_and_progress_ends_at_the_total() {
    let target = serving(&noise(1)).url("/elsewhere");
    let mirror = Server::new(move |_| Answer::new(302, "").with("Location", target.as_str()));
    let (asset, last) = (asset(&noise(1), Packing::Plain, &[&mirror]), Arc::new(Mutex::new(None)));
    let heard = last.clone();
    let progress = Progress::new(move |event| *heard.lock().unwrap() = Some(event));
    Bench::new().cache.fetch(&asset, &progress).await.unwrap();
    let (resource, bytes) = (asset.id().to_string(), SIZE as u64);
    assert_eq!(*last.lock().unwrap(), Some(Event::Transferred { resource, bytes, total: Some(bytes) }));
}

#[tokio::test]
async fn sha1_is_checked_and_members_still_get_a_sha256() {
    let sum = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY, &noise(1));
    let asset = asset(b"", Packing::Plain, &[&serving(&noise(2)), &serving(&noise(1))]);
    let (bench, checksum) = (Bench::new(), Checksum::Sha1(sum.as_ref().try_into().unwrap()));
    assert!(content(&bench.fetch(&Asset { checksum, ..asset }).await.unwrap(), "") == noise(1));
}

#[tokio::test]
async fn what_nodeup_left_is_used_only_if_it_is_right() {
    for (left, requests) in [(noise(1), 0), (noise(2), 1), (noise(1)[..1000].to_vec(), 1)] {
        let (bench, mirror) = (Bench::new(), serving(&noise(1)));
        let folder = bench.root.path().join("nodeup");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(format!("sha256:{}_tool", Digest::of(noise(1)))), left).unwrap();
        bench.gets(&noise(1), &[&mirror]).await;
        assert_eq!(mirror.asked().len(), requests);
    }
}
