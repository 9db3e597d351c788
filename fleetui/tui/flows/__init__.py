"""What each action does. A module is imported when one of its keys is first pressed."""
