"""Reading a dump of posts or counts, whatever its layout, and writing it as a part."""
