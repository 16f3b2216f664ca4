//! Colour, where a terminal wants it.

use std::fmt::Display;
use std::io::IsTerminal;

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Caution,
    Bad,
    Active,
    Faint,
    Strong,
}

#[derive(Clone, Copy, Default)]
pub struct Style {
    colour: bool,
}

impl Style {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { colour: stream.is_terminal() && !refused && !dumb }
    }

    /// Servers and configs supply some of the text, so its control characters are made harmless.
    pub fn paint(self, tone: Tone, text: impl Display) -> String {
        let text = printable(&text.to_string());
        let code = match tone {
            Tone::Good => 32,
            Tone::Caution => 33,
            Tone::Bad => 31,
            Tone::Active => 36,
            Tone::Faint => 2,
            Tone::Strong => 1,
        };
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text }
    }
}

pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// On one line, and with its middle left out if it has more characters than that.
pub fn shortened(text: &str, most: usize) -> String {
    // XML has no place for the last two.
    let letters = text.chars().map(|c| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c });
    let (length, kept) = (text.chars().count(), most.saturating_sub(3));
    if length <= most {
        return letters.collect();
    }
    letters.clone().take(kept / 2).chain("...".chars()).chain(letters.skip(length - kept.div_ceil(2))).collect()
}
