"""Values other than numbers and arrays: classes, Enums and lists, and operators on any value."""
