# A listener in the style of Weizenbaum's ELIZA: a toy, not a counsellor. See docs/guides/rules.md.
# The first pattern to match wins, so the most telling phrases come first.
intents:
  crisis:
    patterns: (kill|hurt|harm|killing|hurting|harming) myself|suicide|suicidal|want to die
    reply: >-
      I'm only a script, and this deserves a person. Please call your local emergency number or
      a crisis line, or tell someone near you now.

  farewell:
    patterns: ^(bye|goodbye|good night|see you)$
    reply:
      - Goodbye. I'm glad we talked.
      - Take care. We can pick this up another time.

  memory:
    patterns: I remember {memory}
    reply:
      - What brought {memory|reflect} back to you just now?
      - How does it feel to remember {memory|reflect}?

  need:
    patterns: I (need|want) {wish}
    reply:
      - You want {wish|reflect}. What would that change for you?
      - How long have you wanted {wish|reflect}?
      - What makes you want {wish|reflect} just now?

  inability:
    patterns: I (can't|cannot|can not) {action}
    reply:
      - What happens when you try to {action|reflect}?
      - Suppose you could {action|reflect}. What then?

  feeling:
    patterns: I feel {feeling}
    reply:
      - When did you first feel {feeling|reflect}?
      - What is usually going on when you feel {feeling|reflect}?

  belief:
    patterns: I (think|believe|suppose)( that)? {belief}
    reply:
      - What tells you that {belief|reflect}?
      - Has it always seemed to you that {belief|reflect}?

  state:
    patterns: (I am|I'm) {state}
    reply:
      - How long have you been {state|reflect}?
      - What is it like for you, being {state|reflect}?
      - Who else knows that you are {state|reflect}?

  family:
    patterns: my (?P<relative>mother|father|mum|mom|dad|sister|brother|wife|husband|son|daughter)
    reply:
      - How do you and your {relative} get along?
      - What would your {relative} say about this?

  about_me:
    patterns:
      - (you are|you're) {quality}
      - ^are you {quality}
    reply:
      - Would it matter to you if I were {quality|reflect}?
      - What gave you the idea that I might be {quality|reflect}?

  dream:
    patterns: dream(s|t|ed)?|nightmares?
    reply:
      - Which part of the dream has stayed with you?
      - Does anything in your waking life feel like that?

  apology:
    patterns: sorry|apologi[sz]e
    reply: There's nothing to forgive here. Please go on.

  reason:
    patterns: ^because
    reply:
      - Is that the whole reason?
      - Does that explanation satisfy you?

  absolutes:
    patterns: always|never|everyone|everybody|nobody|no one
    reply:
      - Can you think of one exception?
      - Tell me about the last time that happened.

  possession:
    patterns: my {thing}
    reply:
      - You say your {thing|reflect}. Why does that come to mind?
      - So your {thing|reflect}. How do you take that?

  greeting:
    patterns: ^(hello|hi|hey|good (morning|afternoon|evening))
    reply:
      - Hello. What's on your mind?
      - Hello. Where would you like to begin?

  question:
    patterns: \?$
    reply:
      - What answer are you hoping for?
      - What would you say, if a friend asked you that?

  short_answer:
    patterns: ^(yes|no|maybe|perhaps)$
    reply:
      - That was a short answer. What's the long one?
      - What makes you say so?

  # Remove this one to let the model answer whatever the script has no line for.
  anything_else:
    patterns: .*
    reply:
      - Please go on.
      - What does that bring up for you?
      - Say a little more about that.
      - Why does that matter to you today?
