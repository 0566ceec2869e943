# Takes a table booking, and leaves all other talk to the model. See docs/guides/rules.md.
cancel:
  patterns: '(oh,? )?(cancel|stop|never ?mind|forget it|no,? thanks?( you)?)(,? please)?'
  reply: No problem, I haven't booked anything.

intents:
  # The first pattern to match wins, so "cancel the table for Friday" books nothing.
  change_booking:
    patterns: (cancel|change|move) (my|our|the|a) (booking|reservation|table)
    reply: I've booked nothing new. To change a booking that you have, please call 555-0142.

  book_table:
    patterns:
      - (book|reserve) (me |us )?a table
      - (make|like|want|need) a (booking|reservation)
      - a table for {people}
    examples:
      - I'd like to book a table
      - Can we get a table for dinner?
      - Do you have a free table tonight?
    slots:
      people:
        ask: For how many people?
        retry: We seat 1 to 12 people. How many of you are there? You can also say "cancel".
        fits: 1[0-2]|[1-9]
        values:
          1: [one, just me]
          2: [two, a couple]
          3: three
          4: four
          5: five
          6: six
          7: seven
          8: eight
          9: nine
          10: ten
          11: eleven
          12: twelve
        patterns:
          - '{people} (people|persons?|guests?|of us)'
          - (table for|party of) {people}
      day:
        ask: Which day would you like?
        retry: Please name a day, such as Friday or tomorrow.
        values:
          - today: [tonight, this evening]
          - the day after tomorrow: day after tomorrow
          - tomorrow
          - Monday
          - Tuesday
          - Wednesday
          - Thursday
          - Friday
          - Saturday
          - Sunday
      time:
        ask:
          - What time would suit you?
          - And at what time?
        retry: Please give a time, such as 7 pm or 19:30.
        fits:
          - (1[0-2]|[1-9])([:.][0-5]\d)? ?[ap]m
          - ([01]?\d|2[0-3])[:.][0-5]\d
          - noon
      name:
        ask: What name shall I put it under?
        retry: Just a name is enough, so that we can find your table.
        max_words: 4
        patterns:
          - (my name is|my name's|the name is|under the name( of)?|put it under) {name}
          - ^under {name}
    reply:
      - 'Thank you, {name}. Your table for {people} is booked: {day}, {time}.'
      - 'All set, {name}: a table for {people}, {day} at {time}.'

  opening_hours:
    patterns: opening (hours|times)
    examples:
      - When are you open?
      - What time do you close?
      - Are you open on Sunday?
    reply: We're open every day from noon to 11 pm.
