//! Identities in numbers and over time.

use std::time::{Duration, Instant};

use nodeupd::cloud::aws::Aws;
use nodeupd::fetch::http::Http;
use nodeupd::fleet::identity::{Identifier, InstanceId, ProviderId};
use nodeupd::problem::Code;

use crate::mock::{Mock, isolated, set};

const CALL: &str = "Action=DescribeInstances";

fn account() -> Aws {
    set("AWS_ACCESS_KEY_ID", "id");
    set("AWS_SECRET_ACCESS_KEY", "secret");
    Aws::in_region(Http::new(), Some("eu-west-1".to_owned()))
}

fn id(number: usize) -> InstanceId {
    ProviderId::parse(&format!("aws:///eu-west-1a/i-{number:017x}")).unwrap().instance
}

fn answer(mock: &Mock, pattern: &str, ids: &[InstanceId], more: &str) {
    let item =
        |id| format!("<item><instanceId>{id}</instanceId><instanceState><name>running</name></instanceState></item>");
    let items: String = ids.iter().map(item).collect();
    let found = format!("<reservationSet><item><instancesSet>{items}</instancesSet></item></reservationSet>");
    mock.on(pattern, "200 OK", &format!("<Response>{found}{more}</Response>"));
}

#[test]
fn five_thousand_take_twenty_five_calls_and_an_unknown_one_fails_alone() {
    isolated(async |mock| {
        let (aws, ids) = (account(), Vec::from_iter((0..5000).map(id)));
        for batch in ids.chunks(200) {
            answer(&mock, batch[0].as_str(), &batch[1..], "");
        }
        let found = Identifier::new(&aws, false).identify(&ids, Instant::now()).await.unwrap();
        assert_eq!(mock.seen(CALL).len(), 25);
        for (number, id) in ids.iter().enumerate() {
            let expected = if number % 200 == 0 { Err(Code::InstanceNotFound) } else { Ok(id.clone()) };
            assert_eq!(found.get(id).map(|it| it.instance_id.clone()).map_err(|problem| problem.code), expected);
        }
    });
}

#[test]
fn the_cache_is_optional_lasts_an_hour_and_keeps_no_failure() {
    isolated(async |mock| {
        let (aws, began) = (account(), Instant::now());
        answer(&mock, CALL, &[id(1)], "");
        let calls = async |identifier: &mut Identifier<'_>, number, seconds| {
            let before = mock.seen(CALL).len();
            identifier.identify(&[id(number)], began + Duration::from_secs(seconds)).await.unwrap();
            mock.seen(CALL).len() - before
        };
        let (mut plain, mut cached) = (Identifier::new(&aws, false), Identifier::new(&aws, true));
        assert_eq!([calls(&mut plain, 1, 0).await, calls(&mut plain, 1, 0).await], [1, 1]);
        assert_eq!([calls(&mut cached, 2, 0).await, calls(&mut cached, 2, 0).await], [1, 1]);
        for (seconds, expected) in [(0, 1), (3599, 0), (3600, 1), (7199, 0)] {
            assert_eq!(calls(&mut cached, 1, seconds).await, expected, "after {seconds} s");
        }
    });
}

#[test]
fn an_empty_page_is_not_the_end_and_endless_pages_are_an_error() {
    isolated(async |mock| {
        let aws = account();
        let identify = async || Identifier::new(&aws, false).identify(&[id(1)], Instant::now()).await;
        answer(&mock, CALL, &[], "<nextToken>second</nextToken>");
        assert_eq!(identify().await.err().map(|problem| problem.code), Some(Code::CloudApiFailed));
        answer(&mock, "NextToken=second", &[id(1)], "");
        assert!(identify().await.unwrap().get(&id(1)).is_ok());
    });
}

#[test]
fn throttling_stops_the_batches_that_follow() {
    isolated(async |mock| {
        let (aws, ids) = (account(), Vec::from_iter((0..1000).map(id)));
        mock.on(CALL, "503 Slow Down\r\nretry-after: 60", "<Error><Code>RequestLimitExceeded</Code></Error>");
        for _ in 0..2 {
            let problem = Identifier::new(&aws, false).identify(&ids, Instant::now()).await.err().unwrap();
            assert!(problem.message.contains("RequestLimitExceeded"), "{problem}");
        }
        assert_eq!(mock.seen(CALL).len(), 1);
    });
}
