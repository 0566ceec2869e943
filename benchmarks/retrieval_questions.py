"""Questions for examples/faq.csv, written by a model like the sheet itself."""

# For each row of the sheet, in order: two paraphrases to choose settings on, and two to report
# on. None shares a content word with the row's question.
_ROWS = """\
I want my money back.|Can I return something that I bought?|Will you reimburse me if I don't like it?|What is your policy on returns?
When will my package arrive?|How many days until my stuff gets here?|How soon will it reach my house?|How fast do you ship?
What do you charge for postage?|Is there a delivery fee?|What is the price of having it mailed to me?|Do I pay extra for delivery?
Can you deliver to other countries?|I live in France, can I buy from you?|Is international delivery available?|Will you send a package overseas?
I'd like to track a package.|What's the status of the thing I bought?|Has my shipment left the warehouse yet?|Can I see the current location of my delivery?
I changed my mind, please don't send it.|How do I call off a purchase?|Please stop the purchase I just made.|I bought this by mistake a minute ago, can it be undone?
Can I use a credit card?|Is American Express OK?|Do you take debit cards?|Can I settle the bill with Bitcoin?
I can't log in.|How do I recover my login?|I'm locked out and can't remember my credentials.|My sign-in code doesn't work any more.
Please remove my profile.|I want all my personal data wiped.|Close my membership for good.|How can I get rid of my user profile?
What time do you close?|Can I come by on Sunday?|When can I visit the store?|How late are you there tonight?
What's the address?|How do I find the store?|In which city are you located?|Give me directions to your premises.
Are the bikes guaranteed?|Am I covered if it develops a fault next year?|How long is the guarantee?|What coverage do I get against manufacturing defects?
The package came broken.|The box was crushed and the contents are cracked.|What I received is smashed.|The goods got dented in transit.
Can you fix my bike?|My brakes need a mechanic.|Could someone mend a flat tyre for me?|I need a tune-up for my bike.
I'd like to hire a bike.|Could I borrow a bike for the weekend?|Do you lend out bikes to tourists?|How much is it to lease a bike for one afternoon?
Is it cheaper if I'm at university?|Any deals for college kids?|I'm an undergraduate, do I pay less?|Are there reduced prices for people in school?
Can I buy a voucher for a friend?|I want to give store credit as a present.|Do you have vouchers?|I'm after a prepaid certificate for my sister's birthday.
How big should my bike be?|I'm six feet tall, what will fit me?|Which bike suits my height?|Should I get a medium or a large?
I'm looking for a job.|Can I work for you?|Do you have any vacancies?|Where do I send my resume?
Stop sending me emails.|Take me off your mailing list.|I get too many marketing messages from you.|How do I opt out of promotional mail?
"""  # noqa: E501

_UNRELATED = {
    "valid": """What is the capital of Peru?|Tell me a joke.|Who won the World Cup?|\
How do I bake bread?|What's the weather like today?|Write a poem about the sea.|\
Is there life on Mars?|My cat is sick.|What is 17 times 23?|Can you recommend a film?|\
How do I learn Spanish?|Who is the president?|asdf qwerty|I feel sad today.|\
How long do elephants live?|Where is the Eiffel Tower?|How do I sort a list in Python?|\
Should I invest in gold?|Do you like music?|Can I freeze cooked rice?""",
    "test": """What is the tallest mountain?|Sing me a song.|Who wrote Hamlet?|\
How do I boil an egg?|Will it snow tomorrow?|Explain quantum physics.|Do aliens exist?|\
My knee hurts.|What is the square root of 81?|Which novel should I read next?|\
How do I play the guitar?|When did the Roman Empire fall?|zxcv uiop|I had a strange dream.|\
How much does a whale weigh?|Where is Timbuktu?|How do I install Linux?|\
What is the meaning of life?|Do you believe in ghosts?|Can dogs eat grapes?""",
}

_CELLS = [line.split("|") for line in _ROWS.splitlines()]

UNRELATED = {split: text.split("|") for split, text in _UNRELATED.items()}
PARAPHRASES = {
    split: [(row, text) for row, cells in enumerate(_CELLS) for text in cells[first : first + 2]]
    for split, first in (("valid", 0), ("test", 2))
}
