//! Parsing the ages and dates in filter flags, such as `36h` or `2026-07-05`.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::{rfc2822, strtime};
use jiff::{Span, Timestamp, ZonedDateTime};

const DAY: f64 = 86_400.0;
const DATES: [&str; 7] = ["%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%Y年%m月%d日"];
const DAY_OR_MONTH_FIRST: [&str; 2] = ["%d-%m-%Y", "%m-%d-%Y"];
const TIMES: [&str; 5] = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M%p"];
const USAGE: &str = "give days (90), an age (36h, 2w, '3 months') or a date (2026-07-05, '5 Jul 2026 14:30')";

/// Unix seconds for an age, counted back from now, or for a date, in local time unless it names a zone.
pub(crate) fn parse(text: &str) -> Result<f64, String> {
    parse_at(text, &ZonedDateTime::now())
}

/// As [`parse`], for an age alone. A date would stand still in a command that runs every night.
pub(crate) fn parse_age(text: &str) -> Result<f64, String> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let time = age(&words, &ZonedDateTime::now()).filter(|_| parse(text).is_ok());
    time.ok_or_else(|| "give days (90) or an age (36h, 2w, '3 months')".into())
}

pub(crate) fn days_ago(days: f64) -> f64 {
    seconds(Timestamp::now()) - days * DAY
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Result<f64, String> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let lower = words.to_lowercase();
    if lower.len() >= 8 && lower.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("that could be days, seconds or a date; write a date as 2026-07-05".into());
    }
    if let Some(time) = age(lower.trim_end_matches(" ago"), now).or_else(|| with_zone(&words)) {
        return Ok(time);
    }
    let local = match lower.as_str() {
        "now" => Some(now.datetime()),
        "today" => Some(now.date().into()),
        "yesterday" => now.date().yesterday().ok().map(DateTime::from),
        _ => words.parse().ok(),
    };
    let local = local.map_or_else(|| spelled_date(&words), Ok)?;
    local.to_zoned_datetime(now.time_zone().clone()).map(|time| seconds(time.timestamp())).map_err(|_| USAGE.into())
}

fn seconds(time: Timestamp) -> f64 {
    time.as_microsecond() as f64 / 1e6
}

/// As in Hermes, a bare number is days, `m` is minutes, and a day has 24 hours.
fn age(text: &str, now: &ZonedDateTime) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = match unit.trim() {
        "" | "d" | "day" | "days" => Some(DAY),
        "w" | "wk" | "wks" | "week" | "weeks" => Some(7.0 * DAY),
        _ => None,
    };
    if let Some((unit, number)) = unit.zip(number.parse::<f64>().ok()) {
        return Some(seconds(now.timestamp()) - number * unit);
    }
    let span = text.parse::<Span>().ok().filter(|span| !span.is_negative())?;
    Some(seconds(now.checked_sub(span).ok()?.timestamp()))
}

fn with_zone(text: &str) -> Option<f64> {
    let iso = text.replace(" UTC", "Z").replace(" +", "+").parse().ok();
    iso.or_else(|| Some(rfc2822::parse(text).ok()?.timestamp())).map(seconds)
}

fn spelled_date(text: &str) -> Result<DateTime, String> {
    let plain = text.replace(". ", " ").replace(',', "").replace(['/', '.'], "-");
    let read = |date: &&str| {
        let fields = TIMES.iter().find_map(|time| strtime::parse(format!("{date}{time}"), &plain).ok())?;
        let day = fields.to_date().ok().filter(|day: &Date| day.year() >= 1000)?;
        Some(day.to_datetime(fields.to_time().unwrap_or(Time::midnight())))
    };
    if let Some(date) = DATES.iter().find_map(read) {
        return Ok(date);
    }
    match DAY_OR_MONTH_FIRST.each_ref().map(read) {
        // A date with dots is not ambiguous: only countries that put the day first write it that way.
        [Some(one), Some(other)] if one != other && !text.contains('.') => {
            Err(format!("that could be {} or {}; write it in that form", one.date(), other.date()))
        }
        [one, other] => one.or(other).ok_or_else(|| USAGE.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Result<String, String> {
        let now = "2026-10-10T12:00+02:00[+02:00]".parse().unwrap();
        parse_at(text, &now).map(|time| Timestamp::from_second(time as i64).unwrap().to_string())
    }

    #[test]
    fn every_usual_spelling_of_a_time_gives_the_same_instant() {
        let spellings: [(&str, &[&str]); 5] = [
            ("2026-09-26T10:00:00Z", &["14", "14d", " 2 Weeks ", "2w", "2 weeks ago", "336h", "P14D", "1w 7d", "14.0"]),
            ("2026-10-10T08:30:00Z", &["90m", "90M", "90 mins", "1.5h", "1h30m", "5400s"]),
            ("2026-07-10T10:00:00Z", &["3 months", "3mo"]),
            (
                "2026-07-24T22:00:00Z",
                &["2026-07-25", "2026/7/25", "25.07.2026", "25/07/2026", "7/25/2026", "25 jul 2026", "July 25, 2026"],
            ),
            (
                "2026-07-05T12:30:00Z",
                &[
                    "2026-07-05 14:30",
                    "2026-07-05T14:30:00",
                    "2026-07-05T12:30:00Z",
                    "2026-07-05 13:30+01:00",
                    "2026-07-05 12:30 UTC",
                    "5.7.2026 14:30",
                    "Jul 5, 2026 2:30 PM",
                    "Sun, 5 Jul 2026 12:30:00 +0000",
                ],
            ),
        ];
        for (instant, texts) in spellings {
            texts.iter().for_each(|text| assert_eq!(at(text).as_deref(), Ok(instant), "{text}"));
        }
    }

    #[test]
    fn an_ambiguous_or_impossible_time_is_refused() {
        assert!(at("05/07/2026").unwrap_err().contains("2026-07-05 or 2026-05-07"));
        for text in ["", "soon", "-5", "-5d", "20260705", "2026-02-30", "5/7/26", "nan", "inf", "1e3", "1.2.3"] {
            assert!(at(text).is_err(), "{text}");
        }
    }
}
