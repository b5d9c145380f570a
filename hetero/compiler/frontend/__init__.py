"""The front end translates Python source to typed IR. It decides every type and every cast."""
