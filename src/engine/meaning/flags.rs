//! Command lines, where the order of flags does not matter.

/// Sorts each run of long flags by name. Repeats of one flag keep their order, and so does every other word.
pub fn sorted<'a>(words: &[&'a str]) -> Vec<&'a str> {
    let is_flag = |word: &str| word.len() > 2 && word.starts_with("--");
    let (options, operands) = words.split_at(words.iter().position(|word| *word == "--").unwrap_or(words.len()));
    // A flag without `=` may take the next word as its value, so it stays next to that word.
    let moves = |at: usize, word: &str| {
        is_flag(word) && (word.contains('=') || options.get(at + 1).is_none_or(|next| is_flag(next)))
    };
    let mut marked: Vec<_> = options.iter().enumerate().map(|(at, word)| (moves(at, word), *word)).collect();
    for run in marked.chunk_by_mut(|(first, _), (second, _)| *first && *second) {
        run.sort_by_key(|(_, word)| word.split('=').next());
    }
    marked.into_iter().map(|(_, word)| word).chain(operands.iter().copied()).collect()
}
