use super::*;
use crate::fetch::testing::Asked;

fn large() -> Vec<u8> {
    let mut bytes = vec![0; 17 << 20];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

/// Its first reply starts slowly, and `part` answers each request for a stretch that has an end.
fn slow_starter(content: &[u8], part: impl Fn(&Asked, &[u8]) -> Answer + Send + Sync + 'static) -> Server {
    let content = content.to_vec();
    Server::new(move |asked| match (asked.number, asked.range_end()) {
        (0, _) => Answer::file(asked, &content).with("Accept-Ranges", "bytes").after(1000, Fault::Pause),
        (_, None) => Answer::file(asked, &content).with("Accept-Ranges", "bytes"),
        (_, Some(_)) => part(asked, &content),
    })
}

fn parts_asked_of(server: &Server) -> usize {
    server.asked().iter().filter(|asked| asked.range_end().is_some()).count()
}

#[tokio::test]
async fn a_slow_file_or_archive_comes_in_parts_and_leaves_none_behind() {
    let file = large();
    for (served, packing, member) in [(file.clone(), Packing::Plain, ""), (tar(&[("a", &file)]), Packing::Tar, "a")] {
        let (bench, server) = (Bench::new(), slow_starter(&served, Answer::file));
        let cached = bench.fetch(&asset(&served, packing, &[&server])).await.unwrap();
        assert!(content(&cached, member) == file);
        assert!(parts_asked_of(&server) > 0);
        assert_eq!(fs::read_dir(&bench.listing()[0]).unwrap().count(), 2, "the file and the index");
    }
}

#[tokio::test]
async fn a_server_that_fails_at_parts_still_serves_the_whole() {
    let faults: [fn(&Asked, &[u8]) -> Answer; 6] = [
        |_, _| Answer::new(503, ""),
        |_, _| Answer::SILENCE,
        |_, content| Answer::new(200, content),
        |asked, content| Answer::file(asked, content).after(2 << 20, Fault::Cut),
        |asked, content| Answer::file(asked, &vec![0; content.len()]),
        |asked, content| if asked.number == 1 { Answer::file(asked, content) } else { Answer::new(429, "") },
    ];
    let file = large();
    for fault in faults {
        Bench::new().gets(&file, &[&slow_starter(&file, fault)]).await;
    }
}

#[tokio::test]
async fn a_server_that_offers_no_ranges_is_asked_once() {
    let (file, copy) = (large(), large());
    let server = Server::new(move |_| Answer::new(200, &copy).after(1000, Fault::Pause));
    Bench::new().gets(&file, &[&server]).await;
    assert_eq!(server.asked().len(), 1);
}

#[tokio::test]
async fn wrong_bytes_in_parts_are_still_refused() {
    let (file, mut wrong) = (large(), large());
    wrong[16 << 20] ^= 1;
    let server = slow_starter(&wrong, Answer::file);
    let problem = Bench::new().fetch(&asset(&file, Packing::Plain, &[&server])).await.unwrap_err();
    assert_eq!(problem.code, Code::AssetHashMismatch);
}
