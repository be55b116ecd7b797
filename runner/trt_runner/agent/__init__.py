"""``trtbot runner``: takes jobs from the bot, checks them and uploads the results."""
