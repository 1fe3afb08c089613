"""The usual names of a dump's columns, in order of preference."""

TOPIC_NAMES = ("topic", "hashtag", "tag", "term", "keyword", "query", "trend", "page", "article", "ticker")
TAG_LIST_NAMES = ("hashtags", "tags", "topics", "keywords")
COUNT_NAMES = (
    *("count", "counts", "tweet_count", "n", "value", "volume", "mentions", "views", "rate"),
    *("tweets", "posts", "pageviews", "frequency", "y"),
)
TEXT_NAMES = ("full_text", "text", "content", "body", "message", "tweet", "tweet_text", "post", "caption")
WHOLE_TEXT_NAMES = (
    *("retweet_text", "retweeted_text", "retweeted_status.extended_tweet.full_text"),
    *("retweeted_status.full_text", "retweeted_status.text", "note_tweet.text", "extended_tweet.full_text"),
)
"""Columns that hold all of a text, in the rows where the usual one is cut short."""
ID_NAMES = ("id_str", "id", "tweet_id", "post_id", "status_id", "uri", "message_id")
CHANNEL_NAMES = ("channel_id", "chat_id", "peer_id", "channel", "channel_name", "chat", "chat_name", "board")
