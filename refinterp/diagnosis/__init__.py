"""What can be said about a judgement: its explanation, its impact and its cautions."""
